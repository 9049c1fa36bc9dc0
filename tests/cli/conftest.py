import pytest
from click.testing import CliRunner

from meterstream.cli.main import meterstream


@pytest.fixture
def command(shell, monkeypatch):
    """Run a command line within this process, which is quicker, and give what it said."""
    monkeypatch.chdir(shell.folder)
    return lambda line, **env: (
        CliRunner().invoke(meterstream, line, env=env, catch_exceptions=False).output
    )
