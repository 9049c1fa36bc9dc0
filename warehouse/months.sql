-- metering/derived/rollup.py is the definition, and tests hold these views to it.
-- A new column goes last: only then can a view be replaced under the views that users built on it.

CREATE OR REPLACE VIEW monthly_consumption AS
SELECT
    date, meter, register, region, unit, window_start, window_end, consumption,
    CASE
        WHEN is_doubtful THEN 'doubtful'
        WHEN covered_seconds < extract(epoch FROM window_end - window_start) THEN 'partial'
        WHEN start_estimated OR end_estimated OR usage_estimated THEN 'estimated'
        WHEN EXISTS (
            SELECT FROM breaks
            WHERE (meter, register) = (merged.meter, merged.register)
                AND kind = 'return' AND at_before < window_end AND at_after > window_start
                -- A break is in the meter's unit, and its rows may be in a report unit.
                AND (unit = merged.unit OR NOT EXISTS (
                    SELECT FROM consumption AS own
                    WHERE own.date BETWEEN merged.date AND merged.date + 31
                        AND own.window_start < merged.window_end
                        AND (own.meter, own.register, own.unit)
                            = (breaks.meter, breaks.register, breaks.unit)
                ))
        ) THEN 'estimated'
        ELSE 'measured'
    END AS quality,
    readings, index_start, index_end, covered_seconds,
    CASE
        WHEN usage_estimated THEN 'usage'
        WHEN start_estimated AND end_estimated THEN 'both'
        WHEN start_estimated THEN 'start'
        WHEN end_estimated THEN 'end'
        ELSE 'none'
    END AS estimated_edges,
    commodity, role
FROM (
    SELECT
        month AS date, meter, register, unit,
        month_start AS window_start,
        month_end AS window_end,
        sum(consumption) AS consumption,
        sum(readings)::bigint AS readings,
        sum(covered_seconds) AS covered_seconds,
        bool_or(quality = 'doubtful') AS is_doubtful,
        bool_or(estimated_edges = 'usage') AS usage_estimated,
        (array_agg(commodity ORDER BY window_start))[1] AS commodity,
        (array_agg(role ORDER BY window_start))[1] AS role,
        (array_agg(region ORDER BY window_start))[1] AS region,
        (array_agg(index_start ORDER BY window_start))[1] AS index_start,
        (array_agg(index_end ORDER BY window_start DESC))[1] AS index_end,
        min(window_start) FILTER (WHERE estimated_edges IN ('start', 'both'))
            IS NOT DISTINCT FROM min(window_start) AS start_estimated,
        max(window_start) FILTER (WHERE estimated_edges IN ('end', 'both'))
            IS NOT DISTINCT FROM max(window_start) AS end_estimated
    FROM consumption JOIN dates USING (date)
    GROUP BY month, month_start, month_end, meter, register, unit
) AS merged;

-- Not a sum of finer totals: a meter that moved counts for the whole month in its first region.
CREATE OR REPLACE VIEW monthly_totals AS
SELECT
    date, region, register, unit, window_start, window_end,
    sum(consumption) AS consumption,
    count(*) FILTER (WHERE quality = 'measured') AS measured,
    count(*) FILTER (WHERE quality = 'estimated') AS estimated,
    count(*) FILTER (WHERE quality = 'partial') AS partial,
    count(*) AS reported,
    count(*) + absent AS expected,
    count(*) FILTER (WHERE quality = 'doubtful') AS doubtful,
    commodity
FROM monthly_consumption
LEFT JOIN (SELECT month AS date, * FROM absences) AS absences
    USING (date, region, register, unit, commodity)
WHERE role = ''
GROUP BY date, region, register, unit, commodity, window_start, window_end, absent;
