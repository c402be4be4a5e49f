-- The given routes' rows at the positions that outbox_page has found, in order.
CREATE OR REPLACE FUNCTION @schema@.outbox_page_rows(routes text[], late bigint[], fresh bigint[])
RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
BEGIN
    -- IS TRUE keeps the planner from the index on route.
    IF cardinality(late) > 0 THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position = ANY (late) AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
    IF cardinality(fresh) > 0 THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position BETWEEN fresh[1] AND fresh[cardinality(fresh)] AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_page_rows TO PUBLIC;
