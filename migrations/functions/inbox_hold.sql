-- Parks messages as HELD, in order, without their keys' locks, which a slow handler may
-- have. envelopes is an array, and each payload is a part of payloads.
--
-- Returns a letter for each: 'f' if it is first in its line or has none, 'h' if it is
-- behind others, that of inbox_repeat, or '?' if it is left to inbox_park_at.
CREATE OR REPLACE FUNCTION @schema@.inbox_hold(p_consumer text, batch @schema@.inbox_arrival[], times timestamptz[],
    fixed boolean[], envelopes jsonb, payloads bytea, starts integer[], lengths integer[])
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '1s' SET plan_cache_mode = force_generic_plan
SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    verdicts text[] := array_fill('h'::text, ARRAY[cardinality(batch)]);
    fresh bigint[]; -- positions in batch
    n bigint;
    arrival @schema@.inbox_arrival;
    p record;
BEGIN
    p_consumer := @schema@.inbox_enter(p_consumer, array_agg(source), array_agg(id)) FROM unnest(batch);
    WITH admitted AS (
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, attempt_count, payload_hash,
            tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed)
        SELECT p_consumer, m.source, m.id, m.type, 'HELD', 0, m.hash,
            m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset,
            times[m.ordinality], fixed[m.ordinality]
        FROM unnest(batch) WITH ORDINALITY m ORDER BY m.id COLLATE "C", m.source COLLATE "C", m.ordinality
        ON CONFLICT DO NOTHING
        RETURNING event_id, source_service, NULL::bigint AS ordinality)
    SELECT ARRAY(
        SELECT min(ordinality) FROM (
            SELECT * FROM admitted UNION ALL SELECT id, source, ordinality FROM unnest(batch) WITH ORDINALITY) named
        GROUP BY event_id, source_service HAVING bool_or(ordinality IS NULL))
    INTO fresh;
    IF pg_sequence_last_value('@schema@.inbox_horizon') IS DISTINCT FROM 2 THEN
        FOR p IN
            SELECT m.* FROM unnest(batch) WITH ORDINALITY m, LATERAL (
                SELECT FROM @schema@.inbox_forgotten(p_consumer, m.source, m.id, m.type, m.tenant, m.hash, times[m.ordinality]) OFFSET 0) r
        LOOP
            CONTINUE WHEN p.ordinality <> ALL (fresh);
            DELETE FROM @schema@.inbox_event WHERE event_id = p.id AND consumer = p_consumer AND source_service = p.source;
            fresh := array_remove(fresh, p.ordinality);
        END LOOP;
    END IF;
    FOR n IN SELECT generate_series(1, cardinality(batch)) EXCEPT SELECT unnest(fresh) LOOP
        arrival := batch[n];
        arrival.consumer := p_consumer;
        verdicts[n] := coalesce(left(@schema@.inbox_repeat(arrival), 1), '?');
    END LOOP;

    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT @schema@.inbox_tail_lock_id(p_consumer, @schema@.inbox_key(source, key)) AS id
        FROM unnest(batch) WHERE key IS NOT NULL ORDER BY 1) ids;
    FOR n IN
        WITH numbered AS (
            SELECT m.*, row_number() OVER (PARTITION BY m.source, m.key ORDER BY m.ordinality) AS rank
            FROM unnest(batch) WITH ORDINALITY m WHERE m.ordinality IN (SELECT unnest(fresh))
        ), first AS MATERIALIZED (
            -- A message that this locks stays in the line until the commit, and so will wake
            -- the next. Without one, the first new message is due, and is put right if it is early.
            SELECT m.ordinality, m.source, m.key, @schema@.inbox_tail(p_consumer, @schema@.inbox_key(m.source, m.key)) AS tail, (
                SELECT true FROM @schema@.inbox_parked
                WHERE @schema@.inbox_key(source_service, partition_key) = @schema@.inbox_key(m.source, m.key)
                  AND consumer = p_consumer AND line IS NOT NULL
                ORDER BY line DESC LIMIT 1 FOR SHARE SKIP LOCKED) IS NULL AS due
            FROM numbered m WHERE m.rank = 1 OR m.key IS NULL
        ), parked AS (
            INSERT INTO @schema@.inbox_parked (consumer, source_service, event_id, event_type, partition_key, tenant_id,
                aggregate_id, aggregate, aggregate_version, status, line, next_attempt_at, envelope, payload)
            SELECT p_consumer, m.source, m.id, m.type, m.key, m.tenant, m.aggregate_id, m.aggregate, m.version, 'HELD',
                CASE WHEN m.key IS NOT NULL THEN greatest(nextval('@schema@.inbox_line'), m.tail + m.rank) END,
                CASE WHEN m.key IS NULL OR m.rank = 1 AND m.due THEN clock_timestamp() END,
                envelopes -> (m.ordinality::integer - 1), substr(payloads, starts[m.ordinality], lengths[m.ordinality])
            FROM (SELECT m.*, f.tail, f.due FROM numbered m LEFT JOIN first f USING (source, key) ORDER BY m.ordinality) m)
        SELECT ordinality FROM first WHERE tail IS NULL
    LOOP
        verdicts[n] := 'f';
    END LOOP;

    -- A version passes the higher ones of its own aggregate, once those have their places.
    FOR p IN SELECT * FROM unnest(batch) WITH ORDINALITY
        WHERE aggregate IS NOT NULL AND key IS NOT NULL AND ordinality IN (SELECT unnest(fresh)) ORDER BY version DESC
    LOOP
        n := @schema@.inbox_higher_place(p_consumer, @schema@.inbox_key(p.source, p.key), p.aggregate, p.version);
        CONTINUE WHEN n IS NULL;
        UPDATE @schema@.inbox_parked SET line = n, next_attempt_at = clock_timestamp()
        WHERE event_id = p.id AND consumer = p_consumer AND source_service = p.source AND line > n;
    END LOOP;
    RETURN array_to_string(verdicts, '');
END $$;
