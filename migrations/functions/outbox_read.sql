-- A page as a relay of format 1 asks for it: a header in a row's shape, then the
-- rows. With streamed, that relay selects those above high itself.
CREATE OR REPLACE FUNCTION @schema@.outbox_read(
    routes text[], firsts bigint[], lasts bigint[], high bigint, most integer,
    anchors bigint[], anchors_at timestamptz[], streamed boolean
) RETURNS SETOF @schema@.outbox LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    header @schema@.outbox;
    late   bigint[];
    fresh  bigint[];
BEGIN
    SELECT * INTO header.id, header.position, header.created_at, late, fresh
    FROM @schema@.outbox_find_page(firsts, lasts, high, most, anchors, anchors_at);
    header.payload := array_send(late || fresh);
    RETURN NEXT header;
    RETURN QUERY SELECT * FROM @schema@.outbox
    WHERE position = ANY (CASE WHEN streamed THEN late ELSE late || fresh END) AND (route = ANY (routes)) IS TRUE ORDER BY position;
END $$;
