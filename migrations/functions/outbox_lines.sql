-- The first rows of each key's line, apart from those that await a discard.
CREATE OR REPLACE FUNCTION @schema@.outbox_lines(name text, keys text[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT p.* FROM unnest(keys) k, LATERAL (
        SELECT * FROM @schema@.outbox_parked l
        WHERE route = name AND partition_key = k COLLATE "C" AND line IS NOT NULL
          AND NOT EXISTS (
              SELECT FROM @schema@.outbox_request q
              WHERE q.position = l.position AND q.action = 'discard' AND (q.route = name) IS TRUE OFFSET 0)
        ORDER BY line LIMIT most
    ) p ORDER BY p.line;
END $$;
