-- At least most of a route's keys that have a line, from the first above after: blocked
-- ones, and freed ones, whose first row is HELD. after is then null if there are no more.
-- It steps over long lines, and reads short ones in growing runs.
CREATE OR REPLACE FUNCTION @schema@.outbox_keys(name text, most integer, INOUT after text, OUT blocked text[], OUT freed text[])
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run   integer := 1;
    heads integer;
    head  record;
BEGIN
    WHILE most > 0 LOOP
        heads := 0;
        FOR head IN
            SELECT partition_key, status FROM @schema@.outbox_parked
            WHERE route = name AND partition_key > after COLLATE "C" AND line IS NOT NULL ORDER BY partition_key, line LIMIT run
        LOOP
            CONTINUE WHEN head.partition_key = after COLLATE "C";
            IF head.status = 'HELD' THEN
                freed := freed || head.partition_key;
            ELSE
                blocked := blocked || head.partition_key;
            END IF;
            after := head.partition_key;
            heads := heads + 1;
        END LOOP;
        IF heads = 0 THEN
            after := NULL;
            RETURN;
        END IF;
        most := most - heads;
        run := least(4 * heads, 1000);
    END LOOP;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_keys TO PUBLIC;
