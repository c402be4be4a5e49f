-- Applies changes to a route's timers, and carries out its oldest requests. One about a row that the holder is busy
-- with waits, as does one about a delayed event that it has yet to park, and the
-- discard of an event that it has yet to pass. freed lists the keys whose blocker was discarded.
-- Without a high_water, replays wait too.
CREATE OR REPLACE FUNCTION @schema@.outbox_obey(name text, high_water bigint, busy bigint[], OUT freed text[], OUT more boolean)
LANGUAGE plpgsql SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    most  CONSTANT integer := 2000;
    taken @schema@.outbox_request[];
    old_name CONSTANT text := (
        SELECT max(nullif(former[array_position(routes, name)], '')) FROM @schema@.relay_instance WHERE seen_at > now() - interval '5 s');
BEGIN
    IF old_name IS NOT NULL THEN
        PERFORM @schema@.outbox_take_replays(old_name, name, high_water, most);
    END IF;
    more := false;
    IF (SELECT min(position) FROM @schema@.outbox_timer_change WHERE route = name) IS NOT NULL THEN
        more := @schema@.outbox_apply_timers(name);
    END IF;
    WITH gone AS (
        DELETE FROM @schema@.outbox_request q WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @schema@.outbox_request r
            WHERE route = name AND CASE
                WHEN action = 'replay' THEN high_water IS NOT NULL
                WHEN position IN (SELECT unnest(busy)) THEN false
                WHEN EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = r.position OFFSET 0) THEN true
                WHEN EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = r.position OFFSET 0) THEN true
                WHEN action = 'discard' AND (SELECT passed FROM @schema@.outbox_passed(name, high_water, r.position)) IS NOT TRUE THEN false
                ELSE (SELECT o.available_at > o.created_at FROM @schema@.outbox o WHERE o.position = r.position) IS NOT TRUE END
            ORDER BY id LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING q)
    SELECT array_agg(q), more OR count(*) = most INTO taken, more FROM gone;
    IF taken IS NULL THEN
        RETURN;
    END IF;

    UPDATE @schema@.outbox_parked p
    SET status = replace(p.status, 'DEAD', 'FAILED'), next_attempt_at = r.due_at, updated_at = clock_timestamp()
    FROM unnest(taken) r
    WHERE r.action = 'retry' AND p.position = r.position AND (p.status <> 'HELD' AND p.route = name) IS TRUE;

    WITH gone AS (
        DELETE FROM @schema@.outbox_parked p USING unnest(taken) r
        WHERE r.action = 'discard' AND p.position = r.position AND (p.route = name) IS TRUE
        RETURNING p.*, r.operation_id
    ), recorded AS (
        INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count, last_error_code, last_error_message)
        SELECT position, operation_id, attempt_count, last_error_code, last_error_message FROM gone
        ON CONFLICT (position) DO UPDATE SET
            settled_at = excluded.settled_at, discarded_by = excluded.discarded_by, attempt_count = excluded.attempt_count,
            last_error_code = excluded.last_error_code, last_error_message = excluded.last_error_message)
    SELECT array_agg(partition_key) INTO freed FROM gone WHERE line IS NOT NULL AND status <> 'HELD';

    INSERT INTO @schema@.outbox_parked (position, route, partition_key, expires_at, status, next_attempt_at)
    SELECT o.position, o.route, o.partition_key, o.expires_at, 'SCHEDULED', r.due_at
    FROM unnest(taken) r, LATERAL (SELECT * FROM @schema@.outbox WHERE position = r.position OFFSET 0) o,
         @schema@.outbox_passed(name, high_water, r.position) k
    WHERE r.action = 'replay' AND o.route = name AND k.passed
      AND NOT EXISTS (SELECT FROM @schema@.outbox_timer t WHERE t.position = o.position AND t.cancelled_at IS NOT NULL OFFSET 0)
      AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = o.position AND d.expired OFFSET 0)
    ON CONFLICT DO NOTHING;
END $$;
