"""Runs a module's scenarios at the same time, since they mostly wait. Each is still one test."""

import asyncio

import pytest

LIMIT_S = 600


class Scenarios(list):
    """A module's scenarios. As a decorator, it adds one."""

    def __call__(self, scenario):
        self.append(scenario)
        return scenario


def outcomes_of(request, run, at_once):
    """For a module's fixture: `run(scenario)` for each selected test's `scenario` parameter."""
    items = (item for item in request.session.items if item.module is request.module)
    given = (item.callspec.params for item in items if hasattr(item, "callspec"))
    scenarios = [parameters["scenario"] for parameters in given if "scenario" in parameters]

    async def run_all():
        places = asyncio.Semaphore(at_once)

        async def outcome(scenario):
            async with places:
                try:
                    async with asyncio.timeout(LIMIT_S):
                        return await run(scenario)
                except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
                    return error

        return await asyncio.gather(*map(outcome, scenarios))

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        outcomes = dict(zip(scenarios, runner.run(run_all()), strict=True))

    def result(scenario):
        if isinstance(outcomes[scenario], BaseException):
            raise outcomes[scenario]
        return outcomes[scenario]

    return result
