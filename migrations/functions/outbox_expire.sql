-- Ends parked events that have expired, apart from the busy ones, on a route that has just
-- been checkpointed. It returns them as JSON for the log, and the keys that they blocked.
CREATE OR REPLACE FUNCTION @schema@.outbox_expire(name text, busy bigint[], OUT expired json, OUT freed text[], OUT more boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    most CONSTANT integer := 2000;
    late CONSTANT bigint[] := ARRAY(
        SELECT position FROM @schema@.outbox_parked
        WHERE route = name AND expires_at <= now() AND position NOT IN (SELECT unnest(busy))
        ORDER BY expires_at LIMIT most);
BEGIN
    IF late = '{}' THEN
        RETURN;
    END IF;
    WITH gone AS (
        DELETE FROM @schema@.outbox_parked WHERE position = ANY (late) RETURNING *
    ), recorded AS (
        INSERT INTO @schema@.outbox_outcome (position, expired, attempt_count, last_error_code, last_error_message)
        SELECT position, true, attempt_count, last_error_code, last_error_message FROM gone
        ON CONFLICT (position) DO UPDATE SET
            settled_at = excluded.settled_at, discarded_by = NULL, expired = true, attempt_count = excluded.attempt_count,
            last_error_code = excluded.last_error_code, last_error_message = excluded.last_error_message)
    SELECT json_agg(o), array_agg(g.partition_key) FILTER (WHERE g.line IS NOT NULL AND g.status <> 'HELD'), count(*) = most
    INTO expired, freed, more FROM gone g, LATERAL (
        SELECT position, id, event_type, topic, aggregate_type, aggregate_id, correlation_id, g.attempt_count
        FROM @schema@.outbox WHERE position = g.position OFFSET 0) o;
END $$;
