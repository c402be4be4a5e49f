-- Of a route's old checkpoints from number since on, keeps the last of each minute
-- that moved the mark, and none from before the log's oldest row. Returns the next since.
CREATE OR REPLACE FUNCTION @schema@.outbox_thin(name text, since bigint, latest bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    cut  CONSTANT timestamptz := date_trunc('minute', now() - interval '1 minute');
    kept bigint[];
BEGIN
    kept := ARRAY(
        SELECT min(n) FROM (
            SELECT max(n) AS n, max(high_water) AS high_water FROM @schema@.outbox_checkpoint
            WHERE route = name AND n >= since AND n < latest AND created_at < cut GROUP BY date_trunc('minute', created_at)
        ) minutes GROUP BY high_water ORDER BY 1);
    DELETE FROM @schema@.outbox_checkpoint
    WHERE route = name AND n >= since AND n < latest AND created_at < cut AND n NOT IN (SELECT unnest(kept));
    DELETE FROM @schema@.outbox_checkpoint
    WHERE route = name AND high_water < (SELECT min(position) FROM @schema@.outbox) AND n + 0 < latest AND created_at < cut;
    RETURN coalesce(kept[cardinality(kept)], since);
END $$;
