"""The demo, from an installation that cannot see this checkout."""

import shutil
import subprocess
import sys

import pytest

from tests.commands import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not (shutil.which("uv") and (ROOT / ".git").exists()), reason="needs uv and a git checkout"
    ),
]


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_works_where_it_is_installed(way, tmp_path, connection):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    package = f"git+{ROOT.as_uri()}"
    if way == "wheel":
        run("git", "clone", "--quiet", ROOT, "clone")
        run(
            "uv", "build", "--quiet", "--out-dir", "dist", "clone"
        )  # the wheel comes from the sdist
        shutil.rmtree(tmp_path / "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
    run("uv", "venv", "--quiet", "--python", sys.executable, "elsewhere")
    run("uv", "pip", "install", "--quiet", "--python", "elsewhere", package)

    # One of the two starts its own Kafka, from the list of jars in the package.
    broker = ["--broker", connection.address] if way == "git" else []
    assert "stream 58454, batch 58454" in run("elsewhere/bin/meterstream", "demo", *broker)
