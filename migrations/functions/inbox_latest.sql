-- An aggregate's row in inbox_version, with its address. An old snapshot keeps each former
-- state of that row in the index, and the present one is last, so the scan goes backwards.
-- An equality on consumer would let the planner drop that order.
CREATE OR REPLACE FUNCTION @schema@.inbox_latest(p_consumer text, p_aggregate text)
RETURNS TABLE (address tid, version bigint, applied bigint) LANGUAGE sql STABLE AS $$
    SELECT ctid, version, coalesce(applied, version) FROM @schema@.inbox_version
    WHERE aggregate = p_aggregate AND consumer >= p_consumer AND consumer <= p_consumer ORDER BY consumer DESC LIMIT 1
$$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_latest TO PUBLIC;
