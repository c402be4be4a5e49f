-- The inbox's rows that have a correlation id. The eras come from each consumer's first
-- and last finished row: stepping through inbox_event_correlation itself would visit
-- every row that retention has deleted since the last vacuum. The planner inlines this.
CREATE OR REPLACE FUNCTION @schema@.inbox_by_correlation(id text) RETURNS SETOF @schema@.inbox_event
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE firsts AS (
        (SELECT consumer, processed_at FROM @schema@.inbox_event WHERE processed_at IS NOT NULL ORDER BY 1, 2 LIMIT 1)
        UNION ALL
        SELECT next.* FROM firsts f, LATERAL (
            SELECT consumer, processed_at FROM @schema@.inbox_event
            WHERE processed_at IS NOT NULL AND consumer > f.consumer ORDER BY 1, 2 LIMIT 1) next
    ), eras (era) AS (
        SELECT generate_series(@schema@.hour_number(min(f.processed_at)), @schema@.hour_number(max(
            (SELECT max(e.processed_at) FROM @schema@.inbox_event e WHERE e.consumer = f.consumer)))) FROM firsts f
        UNION ALL SELECT @schema@.hour_number(NULL))
    SELECT * FROM @schema@.inbox_event
    WHERE @schema@.correlation_key(@schema@.hour_number(processed_at), correlation_id)
          = ANY (ARRAY(SELECT @schema@.correlation_key(era, id) FROM eras))
      AND correlation_id = id OFFSET 0
$$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_by_correlation TO PUBLIC;
