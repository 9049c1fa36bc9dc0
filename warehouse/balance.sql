-- Empty unless a meter has the role inflow or outflow.

CREATE TABLE balance (
    date date NOT NULL,
    region text COLLATE "C" NOT NULL,
    commodity text COLLATE "C" NOT NULL,
    unit text COLLATE "C" NOT NULL,
    window_start timestamptz NOT NULL,
    window_end timestamptz NOT NULL,
    inflow numeric(38, 6), -- null if no inflow meter has a figure
    outflow numeric(38, 6),
    consumption numeric(38, 6) NOT NULL,
    loss numeric(38, 6),
    loss_percent numeric(38, 6),
    missing bigint NOT NULL, -- the loss is a true one only where this is 0
    load_id bigint NOT NULL,
    PRIMARY KEY (date, region, commodity, unit, window_start)
);

CREATE TABLE balance_history (
    LIKE balance,
    replaced_by bigint NOT NULL,
    PRIMARY KEY (date, region, commodity, unit, window_start, replaced_by)
);
