-- Begins the transaction that finishes an effect's messages, each with one of statuses.
-- PROCESSED is a call's success, which counts whoever has the claim by now and whatever they
-- have decided. The others need the claim, and yield to a success that is on record.
--
-- Returns a letter for each: 'r' if it is unparked, and otherwise 'g'.
CREATE OR REPLACE FUNCTION @schema@.inbox_conclude(p_consumer text, ids bigint[], statuses text[], token bigint, idle text)
RETURNS text LANGUAGE plpgsql SET lock_timeout = '5s'
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    letters text[] := array_fill('g'::text, ARRAY[cardinality(ids)]);
    i integer;
    p record;
BEGIN
    p_consumer := @schema@.inbox_enter(p_consumer, NULL, NULL);
    idle := @schema@.inbox_limit_idle(idle);
    IF cardinality(ids) > 1 THEN
        EXECUTE format('DECLARE postern_batch NO SCROLL CURSOR WITH HOLD FOR SELECT %s()', '@schema@.inbox_refuse_commit'::regproc);
        PERFORM set_config('postern.cause', 'batch', true); -- As inbox_begin does.
    END IF;
    PERFORM pg_advisory_xact_lock(id) FROM (
        SELECT DISTINCT @schema@.inbox_lock_id(p_consumer, name) AS id FROM unnest(ids) m (id), LATERAL (
            SELECT unnest(ARRAY[@schema@.inbox_key(source_service, partition_key), aggregate]) FROM @schema@.inbox_parked WHERE id = m.id OFFSET 0) v (name)
        WHERE name IS NOT NULL ORDER BY 1) locks;
    FOR p IN
        WITH unparked AS (
            DELETE FROM @schema@.inbox_parked
            WHERE id = ANY (ARRAY(SELECT m.id FROM unnest(ids, statuses) m (id, status) WHERE m.status = 'PROCESSED'))
            RETURNING id, event_id, source_service, partition_key, CASE WHEN leads THEN line END AS lowest, aggregate, aggregate_version
        ), recorded AS (
            UPDATE @schema@.inbox_event
            SET status = 'PROCESSED', processed_at = clock_timestamp(), attempt_count = attempt_count + 1, last_error = NULL, calls = NULL
            -- Not a join, which a plan made while the table was small could turn into a scan.
            WHERE event_id = ANY (ARRAY(SELECT event_id FROM unparked)) AND consumer = p_consumer
              AND ((event_id, source_service) IN (SELECT event_id, source_service FROM unparked)) IS TRUE)
        SELECT array_position(ids, id) AS n, @schema@.inbox_key(source_service, partition_key) AS key, lowest, aggregate, aggregate_version FROM unparked
    LOOP
        letters[p.n] := 'r';
        IF p.key IS NOT NULL THEN
            PERFORM @schema@.inbox_wake_from(p_consumer, p.key, p.lowest);
        END IF;
        IF p.aggregate IS NOT NULL THEN
            PERFORM @schema@.inbox_advance(p_consumer, p.aggregate, p.aggregate_version, false);
        END IF;
    END LOOP;
    FOR i IN 1 .. cardinality(ids) LOOP
        CONTINUE WHEN statuses[i] = 'PROCESSED';
        SELECT event_id, source_service, aggregate, aggregate_version INTO p
        FROM @schema@.inbox_parked WHERE id = ids[i] AND (claim = token) IS TRUE FOR UPDATE;
        CONTINUE WHEN NOT FOUND;
        PERFORM FROM @schema@.inbox_event
        WHERE event_id = p.event_id AND consumer = p_consumer AND source_service = p.source_service AND calls ? 'succeeded';
        CONTINUE WHEN FOUND;
        letters[i] := 'r';
        PERFORM @schema@.inbox_unpark(ids[i], statuses[i]);
        UPDATE @schema@.inbox_event SET last_error = calls #>> '{given_up,message}', calls = NULL
        WHERE event_id = p.event_id AND consumer = p_consumer AND source_service = p.source_service;
        PERFORM @schema@.inbox_advance(p_consumer, p.aggregate, p.aggregate_version, false);
        PERFORM @schema@.inbox_unapply(p_consumer, p.aggregate);
    END LOOP;
    RETURN array_to_string(letters, '');
END $$;
