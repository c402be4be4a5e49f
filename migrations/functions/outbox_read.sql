-- Reads, in one snapshot and in position order, the first rows in the given gaps
-- and above high, and returns those of the given routes. A header comes first, in
-- a row's shape: position and created_at are the log's newest row's, id is the
-- snapshot, and payload lists the positions found, those of other routes too.
-- No row may be sent before the statement has committed: see await_standbys.
-- With streamed, the caller's own statement selects the rows above high, which
-- spares a large page the copy that a function makes of its result.
CREATE OR REPLACE FUNCTION @schema@.outbox_read(
    routes text[], firsts bigint[], lasts bigint[], high bigint, most integer,
    anchors bigint[], anchors_at timestamptz[], streamed boolean
) RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan SET work_mem = '32MB' AS $$
DECLARE
    header @schema@.outbox;
    late   bigint[] := '{}';
    fresh  bigint[] := '{}';
BEGIN
    FOR i IN 1 .. cardinality(anchors) LOOP
        PERFORM @schema@.outbox_verify(anchors[i], anchors_at[i], high);
    END LOOP;
    SELECT position, created_at INTO header.position, header.created_at
    FROM @schema@.outbox ORDER BY position DESC LIMIT 1;
    IF cardinality(firsts) > 0 THEN
        late := ARRAY(
            SELECT o.position FROM unnest(firsts, lasts) WITH ORDINALITY g (first, last, n), LATERAL (
                SELECT position FROM @schema@.outbox WHERE position BETWEEN g.first AND g.last ORDER BY position LIMIT most
            ) o ORDER BY g.n, o.position LIMIT most);
    END IF;
    IF header.position > high THEN
        fresh := ARRAY(
            SELECT position FROM @schema@.outbox WHERE position > high ORDER BY position LIMIT most - cardinality(late));
    END IF;
    IF cardinality(late || fresh) > 0 THEN
        PERFORM @schema@.await_standbys();
    END IF;
    header.id := pg_current_snapshot()::text;
    header.payload := array_send(late || fresh);
    RETURN NEXT header;
    -- IS TRUE keeps the planner from the index on route.
    IF cardinality(late) > 0 THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position = ANY (late) AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
    IF cardinality(fresh) > 0 AND NOT streamed THEN
        RETURN QUERY SELECT * FROM @schema@.outbox
        WHERE position > high AND position <= fresh[cardinality(fresh)] AND (route = ANY (routes)) IS TRUE ORDER BY position;
    END IF;
END $$;
