-- Keeps the attempts of parked rows that are about to be deleted with no outcome.
CREATE OR REPLACE FUNCTION @schema@.outbox_keep_attempts(name text, positions bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @schema@.outbox_history AS h (position, by_operators, earlier_attempts, steps)
    SELECT position, false, attempt_count, '[]' FROM @schema@.outbox_parked
    WHERE position = ANY (positions) AND (route = name AND attempt_count > 0) IS TRUE
    ON CONFLICT (position, by_operators) DO UPDATE SET earlier_attempts = h.earlier_attempts + excluded.earlier_attempts;
END $$;
