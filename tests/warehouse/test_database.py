import traceback
from dataclasses import replace

import pytest

from meterstream.metering.errors import BadInputError, LockedError, MeterstreamError
from meterstream.warehouse.database import Database
from tests.postgres import query


def test_a_schema_has_one_writer_at_a_time(postgres, database):
    with database.locked(), postgres.fresh().locked():
        with pytest.raises(LockedError) as caught, database.locked():
            pass
        assert caught.value.exit_status == 75
    with database.locked():
        pass


def test_a_wrong_password_is_not_shown(database):
    password = "hunter2"
    wrong = replace(database, password=password)
    with pytest.raises(MeterstreamError, match="authentication failed") as caught, wrong.locked():
        pass
    assert password not in "".join(traceback.format_exception(caught.value)) + repr(wrong)


@pytest.mark.parametrize(
    "address",
    [
        "postgresql://me:hunter2@127.0.0.1/db",
        "postgresql://me:x@hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/x@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "postgresql://127.0.0.1/db?password=hunter2",
        "postgresql://127.0.0.1/db?pasword=hunter2",
        "me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        "host=127.0.0.1 password=x hunter2",
        "host=127.0.0.1 sslpassword=hunter2",
        "",
    ],
)
def test_an_address_with_a_password_or_a_fault_is_refused_and_not_shown(address):
    with pytest.raises(BadInputError, match="--database") as caught:
        Database(address)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("schema", ["", "x" * 64, "a\0b", "\udc80"])
def test_a_schema_that_postgresql_would_not_name_so_is_refused(postgres, schema):
    with pytest.raises(BadInputError, match="cannot name a schema"):
        Database(postgres.address(), schema)


def test_a_database_that_cannot_hold_every_name_is_refused(postgres, database):
    query(database, f"CREATE DATABASE {database.schema} ENCODING LATIN1 TEMPLATE template0")
    latin = replace(database, address=postgres.address(name=database.schema))
    with pytest.raises(BadInputError, match="LATIN1"), latin.locked():
        pass
