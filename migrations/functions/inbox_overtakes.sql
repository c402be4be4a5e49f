-- Whether a version without a key would make stale a lower one that only waits its turn in a
-- backlog. Those that fall due after due do not count, so the first never waits.
CREATE OR REPLACE FUNCTION @schema@.inbox_overtakes(p_consumer text, p_aggregate text, p_version bigint, due timestamptz)
RETURNS boolean LANGUAGE plpgsql STRICT AS $$
DECLARE
    -- This starts the search past the deleted rows that an old snapshot keeps in the index.
    handled bigint := (SELECT version FROM @schema@.inbox_latest(p_consumer, p_aggregate));
BEGIN
    RETURN (SELECT true FROM @schema@.inbox_parked
            WHERE aggregate = p_aggregate AND consumer = p_consumer AND aggregate_version >= coalesce(handled, 0) AND aggregate_version < p_version
              AND (partition_key IS NULL AND status = 'HELD' AND next_attempt_at <= due) IS TRUE -- By the aggregate's index.
            ORDER BY aggregate_version LIMIT 1) IS NOT NULL;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_overtakes TO PUBLIC;
