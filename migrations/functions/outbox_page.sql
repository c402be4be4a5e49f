-- Reads the next page of the log. Being STABLE, all of it has the snapshot of the
-- calling statement. The first result has only page: that snapshot, the position and
-- time of the log's newest row, the positions found, those of other routes too, and if
-- there are none the last that was given out. The others are the given routes' rows
-- at those positions.
--
-- With streamed, the caller's own statement selects the rows above high, which spares
-- a large page the copy that a function makes of its result. No row may be sent before
-- the statement has committed: see await_standbys.
CREATE OR REPLACE FUNCTION @schema@.outbox_page(
    routes text[], firsts bigint[], lasts bigint[], high bigint, most integer,
    anchors bigint[], anchors_at timestamptz[], streamed boolean
) RETURNS TABLE (
    page record,
    -- The columns of outbox, in their order.
    "position" bigint, created_at timestamptz, occurred_at timestamptz, event_version integer, route text, id text,
    source text, topic text, event_type text, content_type text, partition_key text, tenant_id text, aggregate_type text,
    aggregate_id text, aggregate_version bigint, correlation_id text, causation_id text, traceparent text, tracestate text,
    available_at timestamptz, headers text, payload bytea, origin bigint, expires_at timestamptz
) LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
DECLARE
    p CONSTANT record := @schema@.outbox_find_page(firsts, lasts, high, most, anchors, anchors_at);
BEGIN
    page := ROW(p.snapshot, p.newest, p.newest_at, p.late || p.fresh,
        CASE WHEN p.late || p.fresh = '{}' THEN coalesce(pg_sequence_last_value('@schema@.outbox_position'), 0) ELSE 0 END);
    RETURN NEXT;
    -- IS TRUE keeps the planner from the index on route.
    IF cardinality(p.late) > 0 THEN
        RETURN QUERY SELECT NULL::record, * FROM @schema@.outbox o
        WHERE o.position = ANY (p.late) AND (o.route = ANY (routes)) IS TRUE ORDER BY o.position;
    END IF;
    IF cardinality(p.fresh) > 0 AND NOT streamed THEN
        RETURN QUERY SELECT NULL::record, * FROM @schema@.outbox o
        WHERE o.position > high AND o.position <= p.fresh[cardinality(p.fresh)] AND (o.route = ANY (routes)) IS TRUE ORDER BY o.position;
    END IF;
END $$;
