"""A database of release 0.1, and one that was loaded under another time-zone database."""

from datetime import UTC, date, datetime

import pytest

from tests.lake.lakes import change_zone_rules
from tests.postgres import query
from tests.released import district
from tests.released.loading import load_database, unpack_lake, unpack_results
from tests.released.release import Release
from tests.warehouse.commands import Site, counting
from tests.warehouse.figures import stored, write

COLUMNS = """
SELECT table_name, column_name, data_type, is_nullable, column_default
FROM information_schema.columns WHERE table_schema = current_schema ORDER BY 1, 2
"""


@pytest.fixture
def site(tmp_path, database):
    unpack_lake(tmp_path / "lake")
    site = Site(tmp_path, load_database(database), "--timezone", district.TIMEZONE)
    inputs = unpack_results(tmp_path / "inputs")
    site.files = [inputs / "readings.csv", "--meters", inputs / "meters.csv"]
    site.files += ["--corrections", inputs / "corrections.csv"]
    return site


def test_a_load_migrates_both_and_reloads_the_restated_dates_whatever_it_was_asked(site, postgres):
    database, steady = site.database, "SELECT xmin::text, * FROM consumption WHERE meter = 'steady'"
    query(database, "CREATE VIEW mine AS SELECT * FROM monthly_totals")
    query(database, "CREATE VIEW mine_too AS SELECT * FROM totals NATURAL JOIN monthly_consumption")
    rows, history = query(database, steady), query(database, "SELECT * FROM consumption_history")
    site.load("--date", "2026-02-01")
    site.assert_equals_batch()
    site.assert_equals_batch("--window", "month", prefix="monthly_")
    assert query(database, "SELECT 1 FROM alerts")
    assert query(database, "SELECT 1 FROM mine")
    assert sorted(query(database, steady)) == sorted((*row, "", "") for row in rows)
    assert {(*row, "", "") for row in history} < set(
        query(database, "SELECT * FROM consumption_history")
    )
    assert "no date was due" in site.load("--catch-up")

    query(database, "DROP VIEW mine, mine_too")
    write(fresh := postgres.fresh(), [])
    assert query(database, COLUMNS) == query(fresh, COLUMNS)


def test_a_migration_that_fails_leaves_the_released_schema(site):
    query(site.database, "CREATE TABLE breaks (coffee text)")
    before = query(site.database, COLUMNS)
    assert '"breaks" already exists' in site.load("--catch-up", status=1)
    assert query(site.database, COLUMNS) == before
    assert query(site.database, "SELECT schema_version FROM settings") == [(1,)]


@pytest.mark.slow
def test_the_release_refuses_a_migrated_database(site, release_command, shell):
    site.load("--catch-up")
    before, shell.environment = stored(site.database), site.env
    old_lake = unpack_lake(site.folder / "old lake")
    refusal = Release(release_command, shell).run(f"load --catch-up --lake '{old_lake}'", status=1)
    assert "has version 2" in refusal.stderr
    assert stored(site.database) == before


def test_after_new_time_zone_rules_no_hour_is_loaded_twice(tmp_path, database):
    site = Site(tmp_path, database, "--window", "hour", "--timezone", "America/Phoenix")
    site.build(counting("a", datetime(2025, 3, 7, tzinfo=UTC), range(6 * 24)))
    site.load("--catch-up")
    change_zone_rules(tmp_path / "lake", "America/Denver")  # on 9 March, to summer time
    query(database, "UPDATE settings SET timezone = 'America/Denver'")
    site.options = (*site.options[:-1], "America/Denver")
    site.load("--date", "2025-03-10")
    assert query(database, "SELECT sum(consumption) FROM consumption") == [(6 * 24 - 1,)]
    site.assert_equals_batch()
    site.assert_equals_batch("--window", "month", prefix="monthly_")
    untouched = query(database, "SELECT max(date) FROM dates WHERE load_id = 1")
    assert untouched == [(date(2025, 3, 8),)]
