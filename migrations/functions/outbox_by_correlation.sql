-- The log's rows that have one of some correlation ids. It steps from era to era, since
-- positions may lie far apart. The planner inlines this.
CREATE OR REPLACE FUNCTION @schema@.outbox_by_correlation(VARIADIC ids text[]) RETURNS SETOF @schema@.outbox
LANGUAGE sql STABLE AS $$
    WITH RECURSIVE eras (era) AS (
        SELECT min(position) >> 18 FROM @schema@.outbox
        UNION ALL
        SELECT (SELECT min(position) >> 18 FROM @schema@.outbox WHERE position >= (era + 1) << 18)
        FROM eras WHERE era IS NOT NULL)
    SELECT o.* FROM eras, LATERAL (
        SELECT * FROM @schema@.outbox
        WHERE @schema@.correlation_key(position >> 18, correlation_id)
              = ANY (ARRAY(SELECT @schema@.correlation_key(era, wanted) FROM unnest(ids) wanted))
          AND correlation_id IS NOT NULL OFFSET 0) o
    WHERE o.correlation_id = ANY (ids) OFFSET 0
$$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_by_correlation TO PUBLIC;
