-- Gives rows to another route, as pending, with their requests. No relay may hold
-- the old one, and the caller sees to it that the new one's cursor will read them.
CREATE OR REPLACE FUNCTION @schema@.outbox_move(former text, successor text, positions bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_custom_plan AS $$
BEGIN
    PERFORM @schema@.outbox_keep_attempts(former, positions);
    DELETE FROM @schema@.outbox_parked WHERE position = ANY (positions) AND (route = former) IS TRUE;
    WITH moved AS (
        UPDATE @schema@.outbox SET route = successor WHERE position = ANY (positions) AND (route = former) IS TRUE RETURNING position, id
    ), requests AS (
        UPDATE @schema@.outbox_request q SET route = successor FROM moved WHERE q.position = moved.position
    ), changes AS (
        DELETE FROM @schema@.outbox_timer_change WHERE route = former AND position IN (SELECT position FROM moved)
    ), timers AS (
        -- The new holder may have read a timer before its last change.
        INSERT INTO @schema@.outbox_timer_change (route, position) SELECT successor, position FROM moved
        WHERE EXISTS (SELECT FROM @schema@.outbox_timer t WHERE t.position = moved.position AND t.claimed_at IS NULL OFFSET 0)
    ), commands AS (
        UPDATE @schema@.workflow_record c SET route = successor FROM moved WHERE c.id = moved.id AND c.route = former)
    DELETE FROM @schema@.outbox_outcome d USING moved WHERE d.position = moved.position;
END $$;
