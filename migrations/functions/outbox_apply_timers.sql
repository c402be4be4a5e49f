-- Applies cancels and moves to the parked rows of a route that has just been checkpointed,
-- or that nobody holds, and says whether more wait. A change waits until the cursor has
-- passed its timer. No such row is in a line or in memory, since it has not been claimed.
CREATE OR REPLACE FUNCTION @schema@.outbox_apply_timers(name text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    most CONSTANT integer := 5000;
    mark CONSTANT bigint := (SELECT high_water FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1);
    taken   bigint[];
    fellows bigint;
BEGIN
    PERFORM @schema@.outbox_require_holder();
    WITH gone AS (
        DELETE FROM @schema@.outbox_timer_change WHERE ctid = ANY (ARRAY(
            SELECT c.ctid FROM @schema@.outbox_timer_change c, @schema@.outbox_passed(name, mark, c.position) k
            WHERE c.route = name AND c.position <= mark AND k.passed AND (c.together > mark) IS NOT TRUE
            ORDER BY c.position LIMIT most))
        RETURNING *)
    SELECT array_agg(position), max(together) INTO taken, fellows FROM gone;
    IF taken IS NULL THEN
        RETURN false;
    ELSIF fellows IS NOT NULL THEN
        WITH gone AS (
            DELETE FROM @schema@.outbox_timer_change c WHERE route = name AND together <= fellows
                AND (SELECT passed FROM @schema@.outbox_passed(name, mark, c.position)) RETURNING position)
        SELECT taken || array_agg(position) INTO taken FROM gone;
    END IF;

    WITH gone AS (
        DELETE FROM @schema@.outbox_parked p USING @schema@.outbox_timer t
        WHERE t.position = ANY (taken) AND t.cancelled_at IS NOT NULL AND p.position = t.position AND (p.route = name) IS TRUE
        RETURNING p.position)
    INSERT INTO @schema@.outbox_outcome (position, attempt_count) SELECT position, 0 FROM gone ON CONFLICT DO NOTHING;

    UPDATE @schema@.outbox_parked p
    SET next_attempt_at = (SELECT available_at FROM @schema@.outbox o WHERE o.position = p.position), updated_at = clock_timestamp()
    WHERE position = ANY (taken) AND (route = name AND status = 'SCHEDULED') IS TRUE;
    RETURN cardinality(taken) >= most;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_apply_timers TO PUBLIC;
