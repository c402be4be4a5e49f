-- Stores the parked rows of a checkpoint that moves the route's mark from old_mark.
-- Rows that are alike share an element of parks, with a list for each column that
-- differs. A relay of format 1 sends an element for each row.
CREATE OR REPLACE FUNCTION @schema@.outbox_park(name text, old_mark bigint, mark bigint, parks json) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- A row above this cannot be there yet, which spares it the search for a conflict.
    known CONSTANT bigint := coalesce(
        (SELECT max(position) FROM @schema@.outbox_parked WHERE position > old_mark AND position <= mark), old_mark);
    failed bigint[];
BEGIN
    WITH changed AS (
        SELECT r.position, name AS route,
               coalesce(p.key, o.partition_key) AS partition_key, o.expires_at,
               p.status, nullif(r.line, 0), coalesce(p.attempts, 0),
               coalesce(p.until, 'epoch'::timestamptz + nullif(r.until, 0) * interval '1 microsecond',
                        clock_timestamp() + nullif(r.wait, 0) / 1000 * interval '1 microsecond'),
               p.code, p.message
        FROM json_to_recordset(parks) AS p (
                 status text, attempts integer, code text, message text, key text,
                 positions bigint[], lines bigint[], untils bigint[], waits bigint[],
                 position bigint, line bigint, until timestamptz, wait bigint),
             LATERAL (SELECT unnest(coalesce(p.positions, ARRAY[p.position])), unnest(coalesce(p.lines, ARRAY[p.line])),
                             unnest(p.untils), unnest(coalesce(p.waits, ARRAY[p.wait]))) r (position, line, until, wait)
             LEFT JOIN LATERAL (SELECT partition_key, expires_at FROM @schema@.outbox WHERE position = r.position OFFSET 0) o ON true
    ), fresh AS (
        INSERT INTO @schema@.outbox_parked (
            position, route, partition_key, expires_at, status, line, attempt_count, next_attempt_at, last_error_code, last_error_message)
        SELECT * FROM changed WHERE position > known
    ), again AS (
        INSERT INTO @schema@.outbox_parked AS old (
            position, route, partition_key, expires_at, status, line, attempt_count, next_attempt_at, last_error_code, last_error_message)
        SELECT * FROM changed WHERE position <= known
        ON CONFLICT (position) DO UPDATE SET
            partition_key = excluded.partition_key, status = excluded.status, line = excluded.line, attempt_count = excluded.attempt_count,
            next_attempt_at = excluded.next_attempt_at, updated_at = excluded.updated_at,
            last_error_code = coalesce(excluded.last_error_code, old.last_error_code),
            last_error_message = coalesce(excluded.last_error_message, old.last_error_message))
    SELECT array_agg(position) INTO failed FROM changed WHERE coalesce(code, message) IS NOT NULL AND status IN ('FAILED', 'DEAD');
    IF failed IS NOT NULL THEN
        PERFORM @schema@.outbox_note_failures(failed);
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_park TO PUBLIC;
