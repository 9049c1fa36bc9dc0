-- Columns are only added, so users' views, indexes and grants stay. No row is rewritten.

ALTER TABLE settings ADD COLUMN computation text;

ALTER TABLE totals ADD COLUMN doubtful bigint NOT NULL DEFAULT 0;
ALTER TABLE totals ALTER COLUMN doubtful DROP DEFAULT;

ALTER TABLE totals_history ADD COLUMN doubtful bigint NOT NULL DEFAULT 0;
ALTER TABLE totals_history ALTER COLUMN doubtful DROP DEFAULT;

UPDATE settings SET schema_version = 2;
