import pytest

from meterstream.files.options import ReadOptions
from meterstream.files.reading import read_readings
from tests.files.samples import NOW_MS, UTC_DAYS


@pytest.fixture
def save(tmp_path):
    def save(content, name="r.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    """Save text or bytes as a file, and read it with the given options."""

    def read(content, calendar=UTC_DAYS, **options):
        return read_readings([save(content)], ReadOptions(**options), calendar, NOW_MS)

    return read
