-- Gives a parked message a status, and the place in line that goes with it.
-- That ends a claim, which its new time would otherwise seem to renew.
-- Returns false if it is parked no longer.
CREATE OR REPLACE FUNCTION @schema@.inbox_set(p_id bigint, p_status text, wait interval, attempts integer, code text, message text)
RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    p record;
    lowest bigint;
    claimed boolean;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key)) FROM @schema@.inbox_parked WHERE id = p_id;
    SELECT CASE WHEN leads THEN line END, claim IS NOT NULL INTO lowest, claimed FROM @schema@.inbox_parked WHERE id = p_id FOR NO KEY UPDATE;
    UPDATE @schema@.inbox_parked SET
        status = p_status, claim = NULL, next_attempt_at = clock_timestamp() + wait, attempt_count = attempt_count + attempts,
        early_since = CASE WHEN p_status = 'HELD' AND code = 'early_version' THEN clock_timestamp() END,
        last_error_code = coalesce(code, last_error_code), last_error_message = coalesce(message, last_error_message),
        line = CASE WHEN p_status <> 'SCHEDULED' THEN
            coalesce(line, @schema@.inbox_place(consumer, @schema@.inbox_key(source_service, partition_key), aggregate, aggregate_version)) END,
        leads = leads AND p_status <> 'SCHEDULED'
    WHERE id = p_id
    RETURNING consumer, source_service, event_id, partition_key, attempt_count, last_error_message INTO p;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE @schema@.inbox_event SET status = p_status, attempt_count = p.attempt_count, last_error = p.last_error_message,
        calls = CASE WHEN claimed THEN coalesce(calls, '{}') || jsonb_build_object('unanswered', true, 'lost_at', clock_timestamp()) ELSE calls END,
        history = CASE WHEN coalesce(code, message) IS NULL THEN history
            ELSE @schema@.history_add(history, @schema@.history_failure(p_status, code, message, clock_timestamp())) END
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_wake_from(p.consumer, @schema@.inbox_key(p.source_service, p.partition_key), lowest);
    RETURN true;
END $$;
