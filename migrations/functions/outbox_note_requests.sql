-- Adds operators' requests to their events' histories. Before a replay it puts how the
-- event had ended, which the replay will overwrite.
CREATE OR REPLACE FUNCTION @schema@.outbox_note_requests() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO @schema@.outbox_history AS h (position, by_operators, earlier_attempts, steps)
    SELECT DISTINCT ON (q.position) q.position, true, coalesce(ended.attempts, 0), coalesce(ended.steps, '[]') ||
           jsonb_build_object('what', 'operation', 'at', clock_timestamp(), 'operation', q.operation_id)
    FROM requested q LEFT JOIN LATERAL (
        SELECT coalesce(d.attempt_count, 1) AS attempts, jsonb_build_array(jsonb_strip_nulls(jsonb_build_object(
            'what', CASE WHEN d.discarded_by IS NULL THEN 'published' ELSE 'discarded' END, 'operation', d.discarded_by,
            'at', coalesce(d.settled_at, (
                SELECT c.created_at FROM @schema@.outbox_checkpoint c
                WHERE c.route = q.route AND c.high_water >= q.position ORDER BY c.high_water, c.n LIMIT 1), now())))) AS steps
        FROM (SELECT) one LEFT JOIN LATERAL (SELECT * FROM @schema@.outbox_outcome WHERE position = q.position OFFSET 0) d ON true
        WHERE q.action = 'replay' OFFSET 0
    ) ended ON true
    ORDER BY q.position
    ON CONFLICT (position, by_operators) DO UPDATE
    SET steps = @schema@.history_add(h.steps, excluded.steps), earlier_attempts = h.earlier_attempts + excluded.earlier_attempts;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_note_requests FROM PUBLIC;
