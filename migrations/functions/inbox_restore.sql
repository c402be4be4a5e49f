-- Parks a discarded message again, as FAILED and at its old place in its key's
-- line. Returns false if it is not discarded, or its payload is gone.
CREATE OR REPLACE FUNCTION @schema@.inbox_restore(p_consumer text, p_source text, p_id text, due timestamptz DEFAULT now())
RETURNS boolean LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
DECLARE
    d @schema@.inbox_discarded;
    e record;
    key text;
BEGIN
    PERFORM @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key)) FROM @schema@.inbox_discarded
    WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
    -- Retention locks in this order too.
    PERFORM FROM @schema@.inbox_event
    WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source AND status = 'DISCARDED' FOR NO KEY UPDATE;
    IF FOUND THEN
        DELETE FROM @schema@.inbox_discarded
        WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source RETURNING * INTO d;
    END IF;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    UPDATE @schema@.inbox_event SET status = 'FAILED', processed_at = NULL,
        history = @schema@.history_add(history, jsonb_build_array(jsonb_build_object('what', 'discarded', 'at', processed_at)))
    WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source
    RETURNING event_type, attempt_count, last_error INTO e;
    key := @schema@.inbox_key(p_source, d.partition_key);
    -- What leads now is at the head's place.
    UPDATE @schema@.inbox_parked SET leads = false
    WHERE @schema@.inbox_key(source_service, partition_key) = key AND consumer = p_consumer AND leads
      AND line = (SELECT line FROM @schema@.inbox_parked WHERE id = (SELECT @schema@.inbox_head(p_consumer, key)));
    INSERT INTO @schema@.inbox_parked (consumer, source_service, event_id, event_type, partition_key, tenant_id,
        aggregate_id, aggregate, aggregate_version, status, line, attempt_count, next_attempt_at,
        last_error_code, last_error_message, parked_at, envelope, payload)
    VALUES (p_consumer, p_source, p_id, e.event_type, d.partition_key, d.tenant_id, d.aggregate_id, d.aggregate,
        d.aggregate_version, 'FAILED', coalesce(d.line, @schema@.inbox_place(p_consumer, key, d.aggregate, d.aggregate_version)),
        e.attempt_count, due, d.last_error_code, e.last_error, d.parked_at, d.envelope, d.payload);
    RETURN true;
END $$;
