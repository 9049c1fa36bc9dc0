"""The files of deploy/, installed as docs/scheduling.md says, but under a folder."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

DEPLOY = Path(__file__).parents[2] / "deploy"

needs_flock = pytest.mark.skipif(not shutil.which("flock"), reason="flock is not installed")


class Host:
    def __init__(self, root):
        self.root = root
        self.programs = root / "opt/meterstream/bin"
        self.config = root / "etc/meterstream/meterstream.toml"
        self.home = root / "var/lib/meterstream"
        self.log = root / "var/log/meterstream/night.log"
        self.syslog = root / "syslog"
        for folder in (self.programs, self.config.parent, self.home, self.log.parent):
            folder.mkdir(parents=True)
        for script in ("meterstream-alarm", "cron/meterstream-night"):
            (self.programs / Path(script).name).symlink_to(DEPLOY / script)
        # Keeps the tests' alarms out of this machine's log.
        self.add_program("logger", f'echo "$@" >> {shlex.quote(str(self.syslog))}')

    def add_program(self, name, script):
        (self.programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.programs / name).chmod(0o755)

    def install(self, name):
        """A copy in which meterstream's own paths are under the root."""
        own_path = r"/(opt|etc|var/lib|var/log)/meterstream\b"
        copy = self.root / name
        copy.parent.mkdir(exist_ok=True)
        text = (DEPLOY / name).read_text()
        copy.write_text(re.sub(own_path, lambda path: f"{self.root}{path[0]}", text))
        return copy

    def run_crontab(self, **more_variables):
        """As cron does: in /bin/sh, with only the file's variables. What it prints is the mail."""
        lines = self.install("cron/meterstream").read_text().splitlines()
        *assignments, job = (line for line in lines if line and not line.startswith("#"))
        variables = dict(line.split("=", 1) for line in assignments)
        *_, user, command = job.split(maxsplit=6)
        assert user != "root"
        assert variables["MAILTO"]
        assert "%" not in command  # cron would end the command there
        return self.run(["/bin/sh", "-c", command], variables | more_variables)

    def run_service(self, name, **more_variables):
        """A oneshot's commands, until one fails. Returns the last that ran."""
        lines = self.install(f"systemd/{name}").read_text().splitlines()
        settings = [line.split("=", 1) for line in lines if re.match(r"\w+=", line)]
        variables = dict(value.split("=", 1) for key, value in settings if key == "Environment")
        variables |= {"PATH": f"{self.programs}:/usr/bin:/bin", **more_variables}
        for command in (value for key, value in settings if key == "ExecStart"):
            words = [
                re.sub(r"\$\{(\w+)\}", lambda name: variables.get(name[1], ""), word)
                for word in shlex.split(command.removeprefix("-"))
            ]
            if (done := self.run(words, variables)).returncode:
                break
        return done

    def run(self, command, variables):
        return subprocess.run(
            command,
            env={"HOME": str(self.home), **variables},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
