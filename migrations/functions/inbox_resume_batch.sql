-- Begins the transaction of a batch of parked messages, each key's in their order. It
-- waits for no key's lock. With as_set, it unparks the runs that are HELD at the front of their
-- lines, that no order guard judges and that have never been tried.
--
-- Returns a letter for each: 'r' if it is unparked, '?' if it is left to inbox_resume, and
-- 'g' if it is not due or another instance has it. next_ids are those lines' new heads.
CREATE OR REPLACE FUNCTION @schema@.inbox_resume_batch(p_consumer text, ids bigint[], as_set boolean, idle text,
    OUT verdicts text, OUT next_ids bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    ours bigint[]; -- as ids, with null for each whose lock another has
    keys text[];
    places bigint[];
    resumed integer[]; -- positions in ids
    undecided integer[];
    letters text[];
    i integer;
    head bigint;
BEGIN
    p_consumer := @schema@.inbox_enter(p_consumer, NULL, NULL);
    idle := @schema@.inbox_limit_idle(idle);
    EXECUTE format('DECLARE postern_batch NO SCROLL CURSOR WITH HOLD FOR SELECT %s()', '@schema@.inbox_refuse_commit'::regproc);
    ours := ARRAY(SELECT (
        SELECT CASE WHEN (pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, @schema@.inbox_key(source_service, partition_key)))
            AND pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, aggregate))) IS NOT FALSE THEN id END
        FROM @schema@.inbox_parked WHERE id = m.id) FROM unnest(ids) m (id));
    WITH runs AS (
        SELECT key, array_agg(m.id ORDER BY n) AS members, array_agg(n) AS ns, max(line) AS last_place,
            (array_agg(due ORDER BY n))[1] AS due, (array_agg(lowest ORDER BY n))[1] AS lowest, as_set AND bool_and(plain) AS plain
        FROM unnest(ours) WITH ORDINALITY m (id, n), LATERAL (
            SELECT @schema@.inbox_key(source_service, partition_key) AS key, line, CASE WHEN leads THEN line END AS lowest,
                next_attempt_at <= clock_timestamp() AS due,
                status = 'HELD' AND aggregate IS NULL AND claim IS NULL AND last_error_code IS NULL
                    AND (next_attempt_at > clock_timestamp()) IS NOT TRUE AS plain
            FROM @schema@.inbox_parked WHERE id = m.id FOR UPDATE SKIP LOCKED) p
        GROUP BY key, CASE WHEN key IS NULL THEN m.id END
    ), judged AS MATERIALIZED (
        SELECT key, members, ns, last_place, plain AND (key IS NULL OR members = ARRAY(
            SELECT id FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = key AND consumer = p_consumer
              AND line >= coalesce(lowest, -9223372036854775807)
            ORDER BY line, aggregate_version, id LIMIT cardinality(members))) AS unparks
        FROM runs WHERE due
    ), unparked AS (
        DELETE FROM @schema@.inbox_parked WHERE id = ANY (ARRAY(SELECT unnest(members) FROM judged WHERE unparks))
        RETURNING event_id, source_service
    ), recorded AS (
        UPDATE @schema@.inbox_event
        SET status = 'PROCESSED', processed_at = clock_timestamp(), attempt_count = attempt_count + 1, last_error = NULL
        -- Not a join, which a plan made while the table was small could turn into a scan.
        WHERE event_id = ANY (ARRAY(SELECT event_id FROM unparked)) AND consumer = p_consumer
          AND ((event_id, source_service) IN (SELECT * FROM unparked)) IS TRUE
    )
    SELECT array_agg(key) FILTER (WHERE unparks), array_agg(last_place) FILTER (WHERE unparks),
        (SELECT array_agg(n) FROM judged, unnest(ns) n WHERE unparks), (SELECT array_agg(n) FROM judged, unnest(ns) n WHERE NOT unparks)
    INTO keys, places, resumed, undecided FROM judged WHERE key IS NOT NULL;
    letters := array_fill('g'::text, ARRAY[cardinality(ids)]);
    FOREACH i IN ARRAY coalesce(resumed, '{}') LOOP
        letters[i] := 'r';
    END LOOP;
    FOREACH i IN ARRAY coalesce(undecided, '{}') LOOP
        letters[i] := '?';
    END LOOP;
    verdicts := array_to_string(letters, '');
    FOR i IN 1 .. coalesce(cardinality(keys), 0) LOOP
        head := @schema@.inbox_head_from(p_consumer, keys[i], places[i]);
        CONTINUE WHEN head IS NULL;
        PERFORM @schema@.inbox_wake_from(p_consumer, keys[i], places[i]);
        next_ids := next_ids || head;
    END LOOP;
END $$;
