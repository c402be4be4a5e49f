-- Begins a message's transaction. After 'run' or 'stale' its row is written;
-- after 'held' the caller parks it. The others are those of inbox_repeat.
--
-- It takes the fields of inbox_arrival one by one, which is cheaper, and then
-- inbox_event's event_time and time_fixed. With p_cause, the value of postern.cause,
-- it stands in for inbox_begin, or returns 'lineage' if the consumer needs that.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_at(
    p_consumer text, p_source text, p_id text, p_type text, p_key text, p_hash bytea, p_tenant text, p_aggregate_id text,
    p_correlation text, p_broker text, p_topic text, p_partition integer, p_offset bigint, p_aggregate text, p_version bigint,
    p_time timestamptz, fixed boolean, p_cause text, skip_stale boolean, hold_early boolean, idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' AS $$
DECLARE
    verdict text; -- of the order guards
    horizon bigint;
    digest  uuid;
    m       @schema@.inbox_arrival;
BEGIN
    <<admit>> BEGIN
        -- Each expression costs a transaction its set-up, so the usual case has only one.
        -- Its first part is never true, and is there to make the settings.
        IF num_nulls(CASE WHEN p_cause IS NOT NULL THEN set_config('postern.cause', p_cause, true) END, @schema@.inbox_limit_idle(idle)) < 0
            OR (pg_try_advisory_xact_lock_shared(@schema@.inbox_lock_id(p_consumer, ''))
                AND pg_sequence_last_value('@schema@.inbox_any_lineage') = 2 AND p_aggregate IS NULL
                AND (p_key IS NULL
                    OR pg_try_advisory_xact_lock(@schema@.inbox_lock_id(p_consumer, @schema@.inbox_key(p_source, p_key))))) IS NOT TRUE THEN
            IF p_cause IS NOT NULL THEN
                PERFORM pg_advisory_xact_lock_shared(@schema@.inbox_lock_id(p_consumer, ''));
                IF pg_sequence_last_value('@schema@.inbox_any_lineage') IS DISTINCT FROM 2 THEN
                    PERFORM FROM @schema@.inbox_lineage WHERE consumer = p_consumer;
                    IF FOUND THEN
                        RETURN 'lineage';
                    END IF;
                END IF;
            ELSIF current_setting('postern.consumer', true) IS DISTINCT FROM p_consumer THEN
                p_consumer := @schema@.inbox_enter(p_consumer, ARRAY[p_source], ARRAY[p_id]);
            END IF;
            IF NOT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(p_consumer, @schema@.inbox_key(p_source, p_key))) THEN
                PERFORM @schema@.inbox_lock(p_consumer, @schema@.inbox_key(p_source, p_key));
            END IF;
            IF p_aggregate IS NOT NULL THEN
                verdict := @schema@.inbox_judge(p_consumer, p_aggregate, p_version, skip_stale, hold_early);
                m.consumer := p_consumer; m.source := p_source; m.key := p_key; m.aggregate := p_aggregate; m.version := p_version;
                EXIT admit WHEN verdict = 'early' OR @schema@.inbox_blocked(m);
            END IF;
        END IF;
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
            tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed)
        SELECT p_consumer, p_source, p_id, p_type, CASE verdict WHEN 'stale' THEN 'STALE' ELSE 'PROCESSED' END, now(), p_hash,
            p_tenant, p_aggregate_id, p_correlation, p_broker, p_topic, p_partition, p_offset, p_time, fixed
        WHERE p_aggregate IS NOT NULL OR NOT EXISTS (
            SELECT FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = @schema@.inbox_key(p_source, p_key) AND consumer = p_consumer AND line IS NOT NULL)
        ON CONFLICT DO NOTHING;
        IF FOUND AND verdict IS NULL AND nullif(pg_sequence_last_value('@schema@.inbox_horizon'), 1)
                <= @schema@.inbox_safe_horizon(p_time, fixed) THEN
            RETURN 'run';
        END IF;
        EXIT admit WHEN NOT FOUND;
        -- The horizon and one plain lookup spare nearly every message the dearer inbox_forgotten.
        horizon := pg_sequence_last_value('@schema@.inbox_horizon');
        IF (nullif(horizon, 1) <= @schema@.inbox_safe_horizon(p_time, fixed)) IS NOT TRUE AND verdict IS DISTINCT FROM 'stale' THEN
            digest := @schema@.inbox_digest(p_source, p_id);
            PERFORM FROM @schema@.inbox_visible_tombstone WHERE id_hash = digest AND consumer = p_consumer;
            IF FOUND OR coalesce(date_part('epoch', p_time) <= horizon, substr(p_id, 15, 1) = '7') OR (horizon > 2) IS NOT TRUE THEN
                IF (horizon > 2) IS NOT TRUE THEN
                    PERFORM @schema@.inbox_summarize();
                END IF;
                PERFORM FROM @schema@.inbox_forgotten(p_consumer, p_source, p_id, p_type, p_tenant, p_hash, p_time);
                IF FOUND THEN
                    DELETE FROM @schema@.inbox_event WHERE event_id = p_id AND consumer = p_consumer AND source_service = p_source;
                    RETURN 'held'; -- Parking will find the same, and deal with it.
                END IF;
            END IF;
        END IF;
        IF p_aggregate IS NOT NULL THEN
            PERFORM @schema@.inbox_advance(p_consumer, p_aggregate, p_version, skip_stale);
        END IF;
        RETURN coalesce(verdict, 'run');
    END;
    m.consumer := p_consumer; m.source := p_source; m.id := p_id; m.type := p_type; m.tenant := p_tenant; m.hash := p_hash;
    RETURN coalesce(@schema@.inbox_repeat(m), 'held');
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_admit_at TO PUBLIC;
