"""The demo, from an installation that cannot see this checkout, on a machine with no C compiler."""

import os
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

# Prints the file that is imported for each of some modules.
IMPORTED_FILES = """
import importlib, pathlib, sys
for name in sys.argv[1:]:
    print(pathlib.Path(importlib.import_module(name).__file__).resolve())
"""


def compiled_modules():
    lines = (ROOT / "setup.py").read_text().partition("COMPILED = [")[2].partition("]")[0]
    return [name.strip('",') for name in lines.split()]


@pytest.fixture
def environment(tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("uv", "java", "git", "basename", "sed", "uname", "tr", "cat"):  # git's scripts too
        if found := shutil.which(name):
            (tools / name).symlink_to(found)
    no_compiler = dict.fromkeys(("CC", "CXX", "LDSHARED"), "false") | {"PATH": str(tools)}
    return os.environ | no_compiler | {"UV_PYTHON": sys.executable, "UV_PYTHON_DOWNLOADS": "never"}


def contents(folder):
    return {path: path.lstat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_works_where_it_is_installed(way, tmp_path, connection, environment):
    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    # Of what this checkout has compiled, only one small module is compiled again.
    cache = ROOT / os.environ.get("METERSTREAM_BUILD_CACHE", "build/compiled")
    unwanted = shutil.ignore_patterns("module.*", "sorting.*")
    environment["METERSTREAM_BUILD_CACHE"] = str(tmp_path / "cache")
    shutil.copytree(cache, tmp_path / "cache", ignore=unwanted)
    if way == "wheel":  # it is built from the sdist
        run("git", "clone", "--quiet", ROOT, "clone")
        run("uv", "build", "--quiet", "--out-dir", "dist", "clone")
        shutil.rmtree(tmp_path / "clone")
        (package,) = (tmp_path / "dist").glob("*.whl")
    else:
        package = f"git+{ROOT.as_uri()}"
    run("uv", "venv", "--quiet", "elsewhere")
    run("uv", "pip", "install", "--quiet", "--python", "elsewhere", package)

    # Root may write anywhere, so we also look that nothing was written. Python's own bytecode,
    # which it does without on a read-only disk, goes to another folder.
    environment["PYTHONPYCACHEPREFIX"] = str(tmp_path / "bytecode")
    (installed,) = (tmp_path / "elsewhere").resolve().glob("lib/*/site-packages/meterstream")
    assert {path.name for path in installed.glob("*.*")} == {"__init__.py", "py.typed"}
    for folder in (installed, *(path for path in installed.rglob("*") if path.is_dir())):
        folder.chmod(0o555)
    before = contents(tmp_path / "elsewhere")

    files = run("elsewhere/bin/python", "-c", IMPORTED_FILES, *compiled_modules()).splitlines()
    assert len(files) == len(compiled_modules()) > 0
    assert all(file.startswith(str(installed)) and file.endswith(".so") for file in files), files
    # One of the two starts its own Kafka, from the list of jars in the package.
    broker = ["--broker", connection.address] if way == "git" else []
    assert "stream 58454, batch 58454" in run("elsewhere/bin/meterstream", "demo", *broker)
    assert contents(tmp_path / "elsewhere") == before
