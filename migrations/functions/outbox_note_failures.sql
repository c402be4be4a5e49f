-- Adds the failures that outbox_park has just stored to their events' histories. It has
-- its owner's rights for the sake of relays with the grants of format 1.
CREATE OR REPLACE FUNCTION @schema@.outbox_note_failures(positions bigint[]) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    INSERT INTO @schema@.outbox_history AS h (position, by_operators, steps)
    SELECT p.position, false, p.steps FROM unnest(positions) asked, LATERAL (
        SELECT position, @schema@.history_failure(status, last_error_code, last_error_message, updated_at) AS steps
        FROM @schema@.outbox_parked WHERE position = asked AND updated_at >= now() OFFSET 0) p
    WHERE p.steps IS NOT NULL
    ON CONFLICT (position, by_operators) DO UPDATE SET steps = @schema@.history_add(h.steps, excluded.steps, coalesce(
        (SELECT (r.steps -> -1 ->> 'at')::timestamptz FROM @schema@.outbox_history r WHERE r.position = h.position AND r.by_operators), '-infinity'));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_note_failures TO PUBLIC;
