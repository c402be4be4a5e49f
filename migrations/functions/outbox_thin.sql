-- Thins some of a route's old checkpoints, from number since on and below latest. It
-- keeps the last of each minute in which the mark passed an event that the route still
-- has. It returns the next since, which is the same if there was nothing to do.
CREATE OR REPLACE FUNCTION @schema@.outbox_thin(name text, since bigint, latest bigint) RETURNS bigint LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    most     CONSTANT integer := 2000;
    cut      CONSTANT timestamptz := date_trunc('minute', now() - interval '1 minute');
    deadline CONSTANT timestamptz := clock_timestamp() + interval '50 ms';
    mark     bigint := coalesce((SELECT high_water FROM @schema@.outbox_checkpoint WHERE route = name AND n < since ORDER BY n DESC LIMIT 1), 0);
    reached  bigint := since - 1;
    kept     bigint[] := '{}';
    -- No index has a route's positions. A quiet route's are few enough to list, and a
    -- busy one's are soon met in the log. Where neither tells, the checkpoint stays.
    listed   bigint;
    own      int8multirange;
    minute   record;
BEGIN
    FOR minute IN
        SELECT max(n) AS n, max(high_water) AS mark FROM (
            SELECT n, high_water, created_at FROM @schema@.outbox_checkpoint WHERE route = name AND n >= since AND n < latest ORDER BY n LIMIT most
        ) c WHERE created_at < cut GROUP BY date_trunc('minute', created_at) ORDER BY 1
    LOOP
        IF minute.mark > mark THEN
            IF listed IS NULL THEN
                SELECT count(*), range_agg(int8range(position, position + 1)) INTO listed, own
                FROM (SELECT position FROM @schema@.outbox WHERE route = name ORDER BY id LIMIT most) o;
            END IF;
            IF own && int8range(mark + 1, minute.mark + 1) THEN
                kept := kept || minute.n;
            ELSIF listed = most THEN
                IF EXISTS (SELECT FROM (
                    SELECT route, row_number() OVER (ORDER BY position ROWS UNBOUNDED PRECEDING) AS seen FROM @schema@.outbox
                    WHERE position > mark AND position <= minute.mark) o WHERE route = name OR seen = most
                ) THEN
                    kept := kept || minute.n;
                END IF;
            END IF;
            mark := minute.mark;
        END IF;
        reached := minute.n;
        EXIT WHEN clock_timestamp() > deadline;
    END LOOP;
    DELETE FROM @schema@.outbox_checkpoint
    WHERE route = name AND n BETWEEN since AND reached AND created_at < cut AND n NOT IN (SELECT unnest(kept));
    RETURN reached + 1;
END $$;
