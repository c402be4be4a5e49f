-- Begins a batch's transaction: takes its locks in order, then admits as a set
-- the messages that are given with an id, no two of which share one. Returns
-- the first letter of inbox_admit_at's verdict for each, and ? for the others.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_batch_at(p_consumer text, batch @schema@.inbox_arrival[],
    times timestamptz[], fixed boolean[], idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' SET plan_cache_mode = force_generic_plan
SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    verdicts text;
    refused integer;
    horizon bigint;
BEGIN
    IF current_setting('postern.consumer', true) IS DISTINCT FROM p_consumer THEN
        p_consumer := @schema@.inbox_enter(p_consumer, array_agg(source), array_agg(id)) FROM unnest(batch);
        IF p_consumer <> (batch[1]).consumer THEN
            FOR i IN 1 .. cardinality(batch) LOOP
                batch[i].consumer := p_consumer;
            END LOOP;
        END IF;
    END IF;
    idle := @schema@.inbox_limit_idle(idle);
    -- A handler that committed would record its batch's later messages without
    -- their effects. This cursor runs, and fails, at any commit before CLOSE.
    EXECUTE format('DECLARE postern_batch NO SCROLL CURSOR WITH HOLD FOR SELECT %s()',
        '@schema@.inbox_refuse_commit'::regproc);
    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT @schema@.inbox_lock_id(p_consumer, name) AS id
        FROM unnest(batch) m, LATERAL (VALUES (@schema@.inbox_key(m.source, m.key)), (m.aggregate)) v (name) WHERE name IS NOT NULL ORDER BY 1) ids;
    WITH admitted AS (
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
            tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed)
        SELECT p_consumer, m.source, m.id, m.type, 'PROCESSED', now(), m.hash,
            m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset,
            times[m.ordinality], fixed[m.ordinality]
        FROM unnest(batch) WITH ORDINALITY m
        WHERE m.id IS NOT NULL AND ((SELECT true FROM @schema@.inbox_parked WHERE line IS NOT NULL LIMIT 1) IS NULL OR (
            SELECT true FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = @schema@.inbox_key(m.source, m.key)
              AND consumer = p_consumer AND line IS NOT NULL LIMIT 1) IS NULL)
        ORDER BY m.id COLLATE "C", m.source COLLATE "C"
        ON CONFLICT DO NOTHING
        RETURNING event_id, source_service
    )
    SELECT CASE WHEN (SELECT count(*) FROM admitted) = cardinality(batch) THEN repeat('r', cardinality(batch)) ELSE (
        SELECT string_agg(CASE
            WHEN m.id IS NULL THEN '?'
            WHEN (m.id, m.source) IN (SELECT * FROM admitted) THEN 'r'
            ELSE 'x' END, '' ORDER BY m.ordinality)
        FROM unnest(batch) WITH ORDINALITY m) END
    INTO verdicts;
    -- inbox_hold takes no key's lock, so a repeat may have been parked while the insert
    -- waited for it. Its key's later messages must not pass it.
    IF strpos(verdicts, 'x') > 0 THEN
        FOR refused IN
            SELECT m.ordinality FROM unnest(batch) WITH ORDINALITY m
            WHERE substr(verdicts, m.ordinality::integer, 1) = 'r' AND (
                SELECT true FROM @schema@.inbox_parked
                WHERE @schema@.inbox_key(source_service, partition_key) = @schema@.inbox_key(m.source, m.key)
                  AND consumer = p_consumer AND line IS NOT NULL LIMIT 1)
        LOOP
            DELETE FROM @schema@.inbox_event
            WHERE event_id = (batch[refused]).id AND consumer = p_consumer AND source_service = (batch[refused]).source;
            verdicts := overlay(verdicts PLACING 'h' FROM refused);
        END LOOP;
    END IF;
    horizon := nullif(pg_sequence_last_value('@schema@.inbox_horizon'), 1);
    IF horizon IS NULL THEN
        PERFORM @schema@.inbox_summarize();
    END IF;
    IF horizon IS DISTINCT FROM 2 THEN
        FOR refused IN
            SELECT m.ordinality FROM unnest(batch) WITH ORDINALITY m, LATERAL (
                SELECT FROM @schema@.inbox_forgotten(p_consumer, m.source, m.id, m.type, m.tenant, m.hash, times[m.ordinality]) OFFSET 0) r
            WHERE substr(verdicts, m.ordinality::integer, 1) = 'r'
              AND (horizon <= @schema@.inbox_safe_horizon(times[m.ordinality], fixed[m.ordinality])) IS NOT TRUE
        LOOP
            DELETE FROM @schema@.inbox_event
            WHERE event_id = (batch[refused]).id AND consumer = p_consumer AND source_service = (batch[refused]).source;
            verdicts := overlay(verdicts PLACING 'h' FROM refused);
        END LOOP;
    END IF;
    LOOP
        refused := strpos(verdicts, 'x');
        EXIT WHEN refused = 0;
        verdicts := overlay(verdicts PLACING left(coalesce(@schema@.inbox_repeat(batch[refused]), 'held'), 1) FROM refused);
    END LOOP;
    RETURN verdicts;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_admit_batch_at TO PUBLIC;
