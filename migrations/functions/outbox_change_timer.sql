-- Moves a timer's copies to due, or with none cancels them, unless a relay has claimed one.
-- A copy that its route stored without a delay is no part of the timer. Null refuses a
-- move to a time at which a copy will have expired.
--
-- The locks keep outbox_due_after from claiming until the transaction ends. They are taken
-- in one order, and do not block a checkpoint's foreign keys. Above READ COMMITTED, a claim
-- that the snapshot lacks fails the write to outbox_timer, so no stale answer is given.
CREATE OR REPLACE FUNCTION @schema@.outbox_change_timer(wanted text, due timestamptz) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    routes    text[];
    positions bigint[];
    expiries  timestamptz[];
    copy      record;
    changed   boolean;
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        wanted := @schema@.as_utf8(wanted);
    END IF;
    -- A row that changed while this waited may have gained a copy, so it looks again.
    LOOP
        SELECT '{}', '{}', '{}', false INTO routes, positions, expiries, changed;
        FOR copy IN
            WITH RECURSIVE logged (route) AS (
                SELECT min(route) FROM @schema@.outbox
                UNION ALL
                SELECT (SELECT min(o.route) FROM @schema@.outbox o WHERE o.route > l.route) FROM logged l WHERE l.route IS NOT NULL)
            SELECT seen.position, seen.delayed, seen.expires_at, locked.route, locked.ctid IS DISTINCT FROM seen.ctid AS changed
            FROM (
                SELECT o.* FROM logged l, LATERAL (
                    SELECT ctid, position, expires_at, available_at > created_at AS delayed FROM @schema@.outbox
                    WHERE route = l.route AND id = wanted COLLATE "C" OFFSET 0) o
                WHERE o.delayed IS NOT NULL ORDER BY o.position) seen
            LEFT JOIN LATERAL (
                SELECT ctid, route FROM @schema@.outbox WHERE position = seen.position AND seen.delayed FOR NO KEY UPDATE) locked ON true
        LOOP
            IF NOT copy.delayed THEN
                RETURN false;
            END IF;
            routes := routes || copy.route;
            positions := positions || copy.position;
            expiries := expiries || copy.expires_at;
            changed := changed OR copy.changed;
        END LOOP;
        EXIT WHEN NOT changed;
    END LOOP;
    IF positions = '{}' THEN
        RETURN false;
    END IF;

    -- Until the migrations have ended, a timer that was sent may have attempts and no claim.
    SELECT bool_or(t.claimed_at IS NOT NULL OR d.attempt_count > 0) AS late,
           array_agg(c.position) FILTER (WHERE affected) AS positions, array_agg(c.route) FILTER (WHERE affected) AS routes,
           min(c.expires_at) FILTER (WHERE affected) AS expires_at
    INTO copy FROM unnest(routes, positions, expiries) c (route, position, expires_at)
    LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_timer WHERE position = c.position OFFSET 0) t ON true
    LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_outcome WHERE position = c.position OFFSET 0) d ON true
    CROSS JOIN LATERAL (SELECT t.cancelled_at IS NULL
        AND (due IS NULL OR d.position IS NULL AND (c.expires_at <= clock_timestamp()) IS NOT TRUE) AS affected) a;
    IF copy.late THEN
        RETURN false;
    ELSIF due >= copy.expires_at THEN
        RETURN NULL;
    ELSIF due IS NOT NULL THEN
        RETURN @schema@.outbox_move_timers(copy.positions, ARRAY(SELECT greatest(due, statement_timestamp()) FROM unnest(copy.positions)), false) > 0;
    END IF;
    WITH noted AS (INSERT INTO @schema@.outbox_timer_change (route, position) SELECT unnest(copy.routes), unnest(copy.positions))
    INSERT INTO @schema@.outbox_timer (position, cancelled_at) SELECT unnest(copy.positions), clock_timestamp()
    ON CONFLICT (position) DO UPDATE SET cancelled_at = excluded.cancelled_at;
    RETURN true;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_change_timer FROM PUBLIC;
