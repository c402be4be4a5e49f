-- The first rows of each key's line.
CREATE OR REPLACE FUNCTION @schema@.outbox_lines(name text, keys text[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET work_mem = '32MB' AS $$
BEGIN
    RETURN QUERY SELECT p.* FROM unnest(keys) k, LATERAL (
        SELECT * FROM @schema@.outbox_parked
        WHERE route = name AND partition_key = k COLLATE "C" AND line IS NOT NULL ORDER BY line LIMIT most
    ) p ORDER BY p.line;
END $$;
