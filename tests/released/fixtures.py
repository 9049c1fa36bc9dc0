"""pytest's fixtures for what release 0.1 stored, and for the release itself."""

import pytest

from tests.released.loading import load_topology
from tests.released.release import Release, install_release


@pytest.fixture
def released_topology(kafka, topics):
    """On the shared Kafka, under the name that `live` reaches."""
    return load_topology(kafka.address, topics.name)


@pytest.fixture(scope="session")
def release_command(tmp_path_factory):
    return install_release(tmp_path_factory.mktemp("release-0.1"))


@pytest.fixture
def released(release_command, live):
    """Release 0.1's commands, in the folder and on the topology of `live`."""
    return Release(release_command, live)
