-- The first rows of each key's line, apart from those that await a discard. Nothing is
-- before the key's place in starts, which spares the walk over deleted rows that an old
-- snapshot keeps.
CREATE OR REPLACE FUNCTION @schema@.outbox_lines_from(name text, keys text[], starts bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT p.* FROM unnest(keys, starts) k (key, start), LATERAL (
        SELECT * FROM @schema@.outbox_parked l
        WHERE route = name AND partition_key = k.key COLLATE "C" AND line >= coalesce(k.start, 0)
          AND NOT EXISTS (
              SELECT FROM @schema@.outbox_request q
              WHERE q.position = l.position AND q.action = 'discard' AND (q.route = name) IS TRUE OFFSET 0)
        ORDER BY line LIMIT most
    ) p ORDER BY p.line;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_lines_from TO PUBLIC;
