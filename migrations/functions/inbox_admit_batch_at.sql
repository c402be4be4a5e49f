-- Begins a batch's transaction: takes its locks in order, then admits as a set
-- the messages that are given with an id, no two of which share one. Returns
-- the first letter of inbox_admit_at's verdict for each, and ? for the others.
--
-- It takes the fields of inbox_arrival as columns, which cost far less to read than
-- records. One that is null throughout may be null itself. hashes has 32 bytes for each.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_batch_at(p_consumer text, sources text[], ids text[], types text[], keys text[],
    hashes bytea, tenants text[], aggregate_ids text[], correlations text[], brokers text[], topics text[], partitions integer[],
    offsets bigint[], aggregates text[], times timestamptz[], fixed boolean[], idle text)
RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' SET plan_cache_mode = force_generic_plan
SET enable_bitmapscan = off SET jit = off AS $$
DECLARE
    size integer := cardinality(sources);
    verdicts text;
    refused integer;
    horizon bigint;
    known @schema@.inbox_arrival;
BEGIN
    IF current_setting('postern.consumer', true) IS DISTINCT FROM p_consumer THEN
        p_consumer := @schema@.inbox_enter(p_consumer, sources, ids);
    END IF;
    idle := @schema@.inbox_limit_idle(idle);
    -- A handler that committed would record its batch's later messages without
    -- their effects. This cursor runs, and fails, at any commit before CLOSE.
    EXECUTE format('DECLARE postern_batch NO SCROLL CURSOR WITH HOLD FOR SELECT %s()',
        '@schema@.inbox_refuse_commit'::regproc);
    -- A lock that is taken twice costs less than the search for it would.
    PERFORM count(pg_advisory_xact_lock(id)) FROM (
        SELECT @schema@.inbox_lock_id(p_consumer, name) AS id
        FROM (SELECT @schema@.inbox_key(unnest(sources), unnest(keys)) UNION ALL SELECT unnest(aggregates)) names (name) ORDER BY 1) locks;
    WITH admitted AS (
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, processed_at, payload_hash,
            tenant_id, aggregate_id, correlation_id, broker, topic, broker_partition, broker_offset, event_time, time_fixed)
        SELECT p_consumer, m.source, m.id, m.type, 'PROCESSED', now(), substr(hashes, 32 * m.n - 31, 32),
            m.tenant, m.aggregate_id, m.correlation, m.broker, m.topic, m.broker_partition, m.broker_offset, m.time, m.time_fixed
        -- In a select list, the arrays are read side by side and not stored first.
        FROM (SELECT generate_series(1, size), unnest(sources), unnest(ids), unnest(types), unnest(keys), unnest(tenants), unnest(aggregate_ids),
                unnest(correlations), unnest(brokers), unnest(topics), unnest(partitions), unnest(offsets), unnest(times), unnest(fixed)
        ) m (n, source, id, type, key, tenant, aggregate_id, correlation, broker, topic, broker_partition, broker_offset, time, time_fixed)
        WHERE m.id IS NOT NULL AND ((SELECT true FROM @schema@.inbox_parked WHERE line IS NOT NULL LIMIT 1) IS NULL OR (
            SELECT true FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = @schema@.inbox_key(m.source, m.key)
              AND consumer = p_consumer AND line IS NOT NULL LIMIT 1) IS NULL)
        ORDER BY m.id COLLATE "C", m.source COLLATE "C"
        ON CONFLICT DO NOTHING
        RETURNING event_id, source_service
    )
    SELECT CASE WHEN (SELECT count(*) FROM admitted) = size THEN repeat('r', size) ELSE (
        SELECT string_agg(CASE
            WHEN m.id IS NULL THEN '?'
            WHEN (m.id, m.source) IN (SELECT * FROM admitted) THEN 'r'
            ELSE 'x' END, '' ORDER BY m.n)
        FROM unnest(sources, ids) WITH ORDINALITY m (source, id, n)) END
    INTO verdicts;
    -- inbox_hold takes no key's lock, so a repeat may have been parked while the insert
    -- waited for it. Its key's later messages must not pass it.
    IF strpos(verdicts, 'x') > 0 THEN
        FOR refused IN
            WITH m AS MATERIALIZED (
                SELECT n, key, substr(verdicts, n, 1) AS verdict
                FROM (SELECT generate_series(1, size), @schema@.inbox_key(unnest(sources), unnest(keys))) m (n, key))
            SELECT m.n FROM m
            WHERE CASE WHEN m.verdict = 'r' AND m.key IN (SELECT key FROM m WHERE verdict = 'x') THEN (
                SELECT true FROM @schema@.inbox_parked
                WHERE @schema@.inbox_key(source_service, partition_key) = m.key AND consumer = p_consumer AND line IS NOT NULL LIMIT 1) END
        LOOP
            DELETE FROM @schema@.inbox_event WHERE event_id = ids[refused] AND consumer = p_consumer AND source_service = sources[refused];
            verdicts := overlay(verdicts PLACING 'h' FROM refused);
        END LOOP;
    END IF;
    horizon := nullif(pg_sequence_last_value('@schema@.inbox_horizon'), 1);
    IF horizon IS NULL THEN
        PERFORM @schema@.inbox_summarize();
    END IF;
    IF horizon IS DISTINCT FROM 2 THEN
        FOR refused IN
            SELECT m.n FROM unnest(sources, ids, types, tenants, times, fixed) WITH ORDINALITY m (source, id, type, tenant, time, time_fixed, n), LATERAL (
                SELECT FROM @schema@.inbox_forgotten(p_consumer, m.source, m.id, m.type, m.tenant, substr(hashes, 32 * m.n::integer - 31, 32), m.time) OFFSET 0) r
            WHERE substr(verdicts, m.n::integer, 1) = 'r' AND (horizon <= @schema@.inbox_safe_horizon(m.time, m.time_fixed)) IS NOT TRUE
        LOOP
            DELETE FROM @schema@.inbox_event WHERE event_id = ids[refused] AND consumer = p_consumer AND source_service = sources[refused];
            verdicts := overlay(verdicts PLACING 'h' FROM refused);
        END LOOP;
    END IF;
    LOOP
        refused := strpos(verdicts, 'x');
        EXIT WHEN refused = 0;
        known.consumer := p_consumer; known.source := sources[refused]; known.id := ids[refused];
        known.type := types[refused]; known.tenant := tenants[refused]; known.hash := substr(hashes, 32 * refused - 31, 32);
        verdicts := overlay(verdicts PLACING left(coalesce(@schema@.inbox_repeat(known), 'held'), 1) FROM refused);
    END LOOP;
    RETURN verdicts;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_admit_batch_at TO PUBLIC;
