-- Gives new times to unclaimed timers that the caller has locked, and returns how many.
-- Each stays a timer, however early its time. With as_one, a route sends none of them
-- until it knows of all, so that they keep their order even if all are due.
CREATE OR REPLACE FUNCTION @schema@.outbox_move_timers(positions bigint[], dues timestamptz[], as_one boolean) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
DECLARE
    moment CONSTANT timestamptz := clock_timestamp();
    total  bigint;
BEGIN
    WITH moved AS (
        UPDATE @schema@.outbox o SET available_at = greatest(m.due, o.created_at + interval '1 microsecond')
        FROM unnest(positions, dues) m (position, due) WHERE o.position = m.position RETURNING o.route, o.position, o.available_at
    ), timers AS (
        INSERT INTO @schema@.outbox_timer (position, moved_at) SELECT position, moment FROM moved
        ON CONFLICT (position) DO UPDATE SET moved_at = excluded.moved_at
    ), noted AS (
        INSERT INTO @schema@.outbox_timer_change (route, position, together)
        SELECT route, position, CASE WHEN as_one THEN max(position) OVER (PARTITION BY route) END FROM moved
    ), told AS (
        INSERT INTO @schema@.outbox_history AS h (position, by_operators, steps)
        SELECT position, true, jsonb_build_array(jsonb_build_object('what', 'moved', 'at', moment, 'until',
            to_char(available_at AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'))) FROM moved
        ON CONFLICT (position, by_operators) DO UPDATE SET steps = @schema@.history_add(h.steps, excluded.steps))
    SELECT count(*) INTO total FROM moved;
    RETURN total;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_move_timers FROM PUBLIC;
