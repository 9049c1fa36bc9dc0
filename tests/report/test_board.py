from collections import Counter

import pytest

from meterstream.broker.source_records import tick_value
from meterstream.metering.calendar import Calendar, Duration
from meterstream.metering.evaluation import Method
from meterstream.metering.settings import Settings
from meterstream.report.board import FOLLOWED, Board, Limits
from tests.agents.partition import Partition
from tests.report.samples import hour, hourly, points, reading

SETTINGS = Settings.of(Method(Calendar("hour")), Duration())


class Followed:
    def __init__(self, folder, limits=None):
        self.partition = Partition(folder, SETTINGS)
        self.board, self._taken = Board(SETTINGS.calendar, limits or Limits()), Counter()

    def feed(self, *values):
        self.partition.feed(*values, tick_value())
        for role in FOLLOWED:
            self.board.take(role, self.partition.topics[role][self._taken[role] :])
            self._taken[role] = len(self.partition.topics[role])

    def attention(self):
        return self.board.attention(self.partition.status.closed_ms)["attention"]


@pytest.mark.parametrize("is_watched", [True, False])
def test_a_late_reading_shows_as_a_revision_of_the_first_figure(tmp_path, is_watched):
    followed = Followed(tmp_path)
    late = [reading("a", 1, 105)], [reading("a", 2, 106)]
    for values in (hourly("a", [100, None, None, 109, 110, 111]), *late):
        followed.feed(*values)
        if is_watched:
            followed.board.overview()
            followed.attention()

    (own,) = followed.board.meter("a")["lines"]
    whole = followed.board.overview()["totals"]["measures"][0]["lines"][0]
    for line in (own, whole):
        assert points(line, "consumption") == {0: "5", 1: "1", 2: "3", 3: "1"}
        assert points(line, "was") == {0: "3", 1: "3", 2: None, 3: None}


def test_a_withdrawn_verdict_goes_from_every_view(tmp_path):
    followed = Followed(tmp_path)
    followed.feed(*hourly("a", [900, 901, 1]), reading("clock", 3, 1))
    assert followed.board.overview()["rejected"]["reasons"] == [("too_low", 1)]

    followed.feed(reading("a", 3, 2), reading("a", 4, 3))
    for view in (followed.board.meter("a"), followed.board.overview()):
        assert (view["rejected"]["count"], view["breaks"]["count"]) == (0, 1)


def test_forgetting_old_windows_shortens_the_pages_and_changes_no_list(tmp_path):
    limits = Limits(consumption=20, totals=10, verdicts=2)
    whole, forgetful = Followed(tmp_path / "whole"), Followed(tmp_path / "forgetful", limits)
    for hours in (range(100), range(100, 202)):
        values = [
            reading(meter, n, index)
            for n in hours
            for meter, index in (("Stuck", 0 if n % 50 == 9 else 100), ("leaks", 100 + n))
        ]
        for followed in (whole, forgetful):
            followed.feed(*values, reading("silent", 1, 5))
            followed.attention()

    lists = forgetful.attention()
    assert lists == whole.attention()
    assert [lists[name]["count"] for name in ("silent", "stuck", "flowing")] == [1, 1, 1]
    view, page = forgetful.board.overview(), forgetful.board.meter("leaks")
    assert (len(view["totals"]["axis"]), view["rejected"]["count"]) == (10, 2)
    assert view["cut_short"] == ["rejected"]
    assert page["axis"] == whole.board.meter("leaks")["axis"][-10:]
    assert forgetful.board.search("sTU") == ["Stuck"]
    assert forgetful.board.meter("nobody")["lines"] == []


def test_an_alert_is_listed_while_it_is_open_and_after(tmp_path):
    followed = Followed(tmp_path)
    followed.feed(*hourly("a", [500, 501, 502, *range(5030, 5170, 10)]), reading("clock", 17, 1))
    (alert,) = followed.board.overview()["alerts"]["rows"]
    assert (alert["kind"], alert["since"], alert["until"]) == ("slip", hour(3), None)

    followed.feed(reading("a", 17, 517), reading("clock", 18, 1))
    page = followed.board.meter("a")
    assert [alert["until"] for alert in page["alerts"]["rows"]] == [hour(17)]
    assert page["lines"][0]["quality"] == ["measured"] * 2 + ["doubtful"] * 15
