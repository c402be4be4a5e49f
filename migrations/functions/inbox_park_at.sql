-- Stores a message whole. Returns 'parked', 'forgotten' if it is set aside as a
-- possible repeat, or else what inbox_repeat does.
CREATE OR REPLACE FUNCTION @schema@.inbox_park_at(m @schema@.inbox_arrival, p_time timestamptz, fixed boolean,
    p_envelope jsonb, p_payload bytea, p_status text, wait interval, attempts integer, code text, message text, hold_early boolean)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    verdict text;
    parked bigint;
BEGIN
    IF current_setting('postern.consumer', true) IS DISTINCT FROM m.consumer THEN
        m.consumer := @schema@.inbox_enter(m.consumer, ARRAY[m.source], ARRAY[m.id]);
    END IF;
    PERFORM @schema@.inbox_lock(m.consumer, @schema@.inbox_key(m.source, m.key));
    -- Retention may take a row between the conflict and the count.
    LOOP
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, attempt_count, last_error,
            payload_hash, tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed, history)
        VALUES (m.consumer, m.source, m.id, m.type, p_status, attempts, message,
            m.hash, m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset, p_time, fixed,
            @schema@.history_failure(p_status, code, message, clock_timestamp()))
        ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        verdict := @schema@.inbox_repeat(m);
        IF verdict IS NOT NULL THEN
            RETURN verdict;
        END IF;
    END LOOP;
    SELECT * INTO verdict FROM @schema@.inbox_forgotten(m.consumer, m.source, m.id, m.type, m.tenant, m.hash, p_time);
    IF verdict = 'duplicate' THEN
        -- The row stays, for an operator to see or to have forgotten.
        UPDATE @schema@.inbox_event SET status = 'SKIPPED', processed_at = clock_timestamp(), duplicate_count = 1, attempt_count = 0,
            last_error = 'a repeat of an event whose record retention had deleted'
        WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source;
        RETURN verdict;
    END IF;
    -- One that is behind others in a line is judged when its turn comes.
    IF p_status = 'HELD' AND (m.key IS NULL OR NOT @schema@.inbox_blocked(m)) THEN
        IF @schema@.inbox_judge(m.consumer, m.aggregate, m.version, false, hold_early) = 'early' THEN
            code := 'early_version';
        ELSE
            wait := '0';
        END IF;
    END IF;
    INSERT INTO @schema@.inbox_parked (consumer, source_service, event_id, event_type, partition_key, tenant_id,
        aggregate_id, aggregate, aggregate_version, status, line, early_since, attempt_count, next_attempt_at,
        last_error_code, last_error_message, envelope, payload)
    VALUES (m.consumer, m.source, m.id, m.type, m.key, m.tenant, m.aggregate_id, m.aggregate, m.version, p_status,
        CASE WHEN p_status <> 'SCHEDULED' THEN @schema@.inbox_place(m.consumer, @schema@.inbox_key(m.source, m.key), m.aggregate, m.version) END,
        CASE WHEN p_status = 'HELD' AND code = 'early_version' THEN clock_timestamp() END,
        attempts, clock_timestamp() + wait, code, message, p_envelope, p_payload)
    RETURNING id INTO parked;
    IF verdict = 'forgotten' THEN
        PERFORM @schema@.inbox_set_aside(parked);
    END IF;
    RETURN coalesce(verdict, 'parked');
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_park_at TO PUBLIC;
