-- A change to any table needs a new SCHEMA_VERSION.

CREATE TABLE settings (
    schema_version integer PRIMARY KEY,
    window_size text NOT NULL,
    timezone text NOT NULL,
    day_start text NOT NULL,
    judging text NOT NULL,
    gaps text NOT NULL,
    lake text, -- the identity of the one that may be loaded
    computation text -- the versions of the rules and of the time zone behind the loaded dates
);

CREATE TABLE loads (
    load_id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    status text NOT NULL DEFAULT 'running'
        CHECK (status IN ('running', 'done', 'incomplete', 'failed', 'interrupted')),
    started_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    ended_at timestamptz,
    host text NOT NULL,
    meterstream text NOT NULL,
    dates date[] NOT NULL DEFAULT '{}',
    rows_inserted bigint NOT NULL DEFAULT 0,
    rows_deleted bigint NOT NULL DEFAULT 0,
    error text
);

-- The loader works out the months, so they do not depend on this server's time zone rules.
CREATE TABLE dates (
    date date PRIMARY KEY,
    lake_version text NOT NULL,
    month date NOT NULL,
    month_start timestamptz NOT NULL,
    month_end timestamptz NOT NULL,
    load_id bigint NOT NULL REFERENCES loads
);

-- Keys lead with the date, so a night appends to the index however much history there is.
CREATE TABLE consumption (
    date date NOT NULL,
    meter text COLLATE "C" NOT NULL,
    register text COLLATE "C" NOT NULL,
    region text COLLATE "C" NOT NULL,
    unit text COLLATE "C" NOT NULL,
    window_start timestamptz NOT NULL,
    window_end timestamptz NOT NULL,
    consumption numeric(38, 6) NOT NULL,
    quality text NOT NULL,
    readings bigint NOT NULL,
    index_start numeric(38, 6), -- null where usage was given
    index_end numeric(38, 6),
    covered_seconds numeric(38, 6) NOT NULL,
    estimated_edges text NOT NULL,
    commodity text COLLATE "C" NOT NULL, -- empty if none is stated
    role text NOT NULL, -- empty for a customer
    load_id bigint NOT NULL,
    PRIMARY KEY (date, meter, register, unit, window_start)
);

CREATE TABLE totals (
    date date NOT NULL,
    region text COLLATE "C" NOT NULL,
    register text COLLATE "C" NOT NULL,
    unit text COLLATE "C" NOT NULL,
    window_start timestamptz NOT NULL,
    window_end timestamptz NOT NULL,
    consumption numeric(38, 6) NOT NULL,
    measured bigint NOT NULL,
    estimated bigint NOT NULL,
    partial bigint NOT NULL,
    doubtful bigint NOT NULL,
    commodity text COLLATE "C" NOT NULL,
    reported bigint NOT NULL,
    expected bigint NOT NULL,
    load_id bigint NOT NULL,
    PRIMARY KEY (date, region, register, unit, window_start, commodity)
);

-- How many series were expected and had no figure all month. Finer totals cannot tell.
CREATE TABLE absences (
    month date NOT NULL,
    region text COLLATE "C" NOT NULL,
    register text COLLATE "C" NOT NULL,
    unit text COLLATE "C" NOT NULL,
    absent bigint NOT NULL,
    commodity text COLLATE "C" NOT NULL,
    PRIMARY KEY (month, region, register, unit, commodity)
);

CREATE TABLE consumption_history (
    LIKE consumption,
    replaced_by bigint NOT NULL,
    PRIMARY KEY (date, meter, register, unit, window_start, replaced_by)
);

CREATE TABLE totals_history (
    LIKE totals,
    replaced_by bigint NOT NULL,
    PRIMARY KEY (date, region, register, unit, window_start, commodity, replaced_by)
);
