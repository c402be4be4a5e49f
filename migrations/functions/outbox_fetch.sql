CREATE OR REPLACE FUNCTION @schema@.outbox_fetch(positions bigint[], anchor bigint, anchor_at timestamptz)
RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
BEGIN
    PERFORM @schema@.outbox_verify(anchor, anchor_at, 0);
    RETURN QUERY SELECT * FROM @schema@.outbox WHERE position = ANY (positions);
END $$;
