-- The parked rows that are due and after a mark, apart from the busy ones, and then the
-- first that is not due, to say how long to wait. Rows that await a discard are left out
-- after the limit, which bounds the work: the holder asks again once it has applied requests.
CREATE OR REPLACE FUNCTION @schema@.outbox_due_after(name text, mark_at timestamptz, mark_position bigint, busy bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT * FROM (
        SELECT * FROM @schema@.outbox_parked
        WHERE route = name AND next_attempt_at <= now() AND (next_attempt_at, position) > (mark_at, mark_position)
            AND position NOT IN (SELECT unnest(busy))
        ORDER BY next_attempt_at, position LIMIT most) p
    WHERE NOT EXISTS (
        SELECT FROM @schema@.outbox_request q
        WHERE q.position = p.position AND q.action = 'discard' AND (q.route = name) IS TRUE OFFSET 0);
    RETURN QUERY SELECT * FROM @schema@.outbox_parked
    WHERE route = name AND next_attempt_at > now() ORDER BY next_attempt_at LIMIT 1;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_due_after TO PUBLIC;
