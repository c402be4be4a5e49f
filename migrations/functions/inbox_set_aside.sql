-- Makes a parked message DEAD as one that may have been handled before. It leaves
-- its key's line until it is retried. The caller has the key's lock.
CREATE OR REPLACE FUNCTION @schema@.inbox_set_aside(p_id bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    p record;
BEGIN
    UPDATE @schema@.inbox_parked
    SET status = 'DEAD', line = NULL, leads = false, early_since = NULL, next_attempt_at = NULL, claim = NULL, last_error_code = 'forgotten',
        last_error_message = 'retention may have deleted the record of this event; retry it only if it was never handled'
    WHERE id = p_id RETURNING consumer, source_service, event_id, partition_key, last_error_message INTO p;
    UPDATE @schema@.inbox_event SET status = 'DEAD', last_error = p.last_error_message, time_fixed = coalesce(time_fixed, false),
        history = @schema@.history_add(history, @schema@.history_failure('DEAD', 'forgotten', p.last_error_message, clock_timestamp()))
    WHERE event_id = p.event_id AND consumer = p.consumer AND source_service = p.source_service;
    PERFORM @schema@.inbox_wake(p.consumer, @schema@.inbox_key(p.source_service, p.partition_key));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_set_aside TO PUBLIC;
