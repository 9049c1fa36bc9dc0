-- Columns are only added, so users' views, indexes and grants stay. No row is rewritten.
-- The keys of the totals gain the commodity.

ALTER TABLE settings ADD COLUMN computation text;

ALTER TABLE totals ADD COLUMN doubtful bigint NOT NULL DEFAULT 0;
ALTER TABLE totals ALTER COLUMN doubtful DROP DEFAULT;

ALTER TABLE totals_history ADD COLUMN doubtful bigint NOT NULL DEFAULT 0;
ALTER TABLE totals_history ALTER COLUMN doubtful DROP DEFAULT;

ALTER TABLE consumption
    ADD COLUMN commodity text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN role text NOT NULL DEFAULT '',
    ALTER COLUMN index_start DROP NOT NULL,
    ALTER COLUMN index_end DROP NOT NULL;
ALTER TABLE consumption ALTER COLUMN commodity DROP DEFAULT, ALTER COLUMN role DROP DEFAULT;

ALTER TABLE consumption_history
    ADD COLUMN commodity text COLLATE "C" NOT NULL DEFAULT '',
    ADD COLUMN role text NOT NULL DEFAULT '',
    ALTER COLUMN index_start DROP NOT NULL,
    ALTER COLUMN index_end DROP NOT NULL;
ALTER TABLE consumption_history ALTER COLUMN commodity DROP DEFAULT, ALTER COLUMN role DROP DEFAULT;

ALTER TABLE totals
    ADD COLUMN commodity text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT totals_pkey,
    ADD PRIMARY KEY (date, region, register, unit, window_start, commodity);
ALTER TABLE totals ALTER COLUMN commodity DROP DEFAULT;

ALTER TABLE totals_history
    ADD COLUMN commodity text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT totals_history_pkey,
    ADD PRIMARY KEY (date, region, register, unit, window_start, commodity, replaced_by);
ALTER TABLE totals_history ALTER COLUMN commodity DROP DEFAULT;

ALTER TABLE absences
    ADD COLUMN commodity text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT absences_pkey,
    ADD PRIMARY KEY (month, region, register, unit, commodity);
ALTER TABLE absences ALTER COLUMN commodity DROP DEFAULT;

UPDATE settings SET schema_version = 2;
