-- The parked rows that are due, apart from the busy ones, and then the first that
-- is not, to say how long to wait.
CREATE OR REPLACE FUNCTION @schema@.outbox_due(name text, busy bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@.outbox_parked
    WHERE route = name AND next_attempt_at <= now() AND position NOT IN (SELECT unnest(busy))
    ORDER BY next_attempt_at, position LIMIT most;
    RETURN QUERY SELECT * FROM @schema@.outbox_parked
    WHERE route = name AND next_attempt_at > now() ORDER BY next_attempt_at LIMIT 1;
END $$;
