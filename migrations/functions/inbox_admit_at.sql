-- Begins a message's transaction. After 'run' or 'stale' its row is written;
-- after 'held' the caller parks it. The others are those of inbox_repeat.
-- p_time and fixed are inbox_event's event_time and time_fixed.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_at(m @schema@.inbox_arrival, p_time timestamptz, fixed boolean,
    skip_stale boolean, hold_early boolean, idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' AS $$
DECLARE
    verdict text := 'run';
    cutoff timestamptz;
    digest uuid;
BEGIN
    IF current_setting('postern.consumer', true) IS DISTINCT FROM m.consumer THEN
        m.consumer := @schema@.inbox_enter(m.consumer, ARRAY[m.source], ARRAY[m.id]);
    END IF;
    idle := @schema@.inbox_limit_idle(idle);
    IF NOT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(m.consumer, m.key)) THEN
        PERFORM @schema@.inbox_lock(m.consumer, m.key);
    END IF;
    IF m.aggregate IS NOT NULL THEN
        verdict := @schema@.inbox_judge(m.consumer, m.aggregate, m.version, skip_stale, hold_early);
        IF verdict = 'early' OR @schema@.inbox_blocked(m) THEN
            RETURN coalesce(@schema@.inbox_repeat(m), 'held');
        END IF;
    END IF;
    INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
        tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed)
    SELECT m.consumer, m.source, m.id, m.type, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END, now(), m.hash,
        m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset, p_time, fixed
    WHERE m.aggregate IS NOT NULL OR NOT EXISTS (
        SELECT FROM @schema@.inbox_parked WHERE partition_key = m.key AND consumer = m.consumer AND line IS NOT NULL)
    ON CONFLICT DO NOTHING;
    IF NOT FOUND THEN
        RETURN coalesce(@schema@.inbox_repeat(m), 'held');
    END IF;
    -- Two plain lookups spare nearly every message the dearer inbox_recall.
    SELECT deleted_until INTO cutoff FROM @schema@.inbox_visible_cutoff WHERE consumer = m.consumer;
    IF FOUND AND verdict = 'run' THEN
        digest := @schema@.inbox_digest(m.source, m.id);
        PERFORM FROM @schema@.inbox_visible_tombstone WHERE id_hash = digest AND consumer = m.consumer;
        IF FOUND OR cutoff >= p_time THEN
            DELETE FROM @schema@.inbox_event WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source
                AND EXISTS (SELECT FROM @schema@.inbox_recall(m.consumer, m.source, m.id, m.type, m.tenant, m.hash, p_time));
            IF FOUND THEN
                RETURN 'held'; -- Parking will find the same, and deal with it.
            END IF;
        END IF;
    END IF;
    IF m.aggregate IS NOT NULL THEN
        PERFORM @schema@.inbox_advance(m.consumer, m.aggregate, m.version, skip_stale);
    END IF;
    RETURN verdict;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_admit_at TO PUBLIC;
