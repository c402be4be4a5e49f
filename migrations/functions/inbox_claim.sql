-- Claims those of an effect's parked messages whose turn has come, for the length of a lease.
-- They stay parked, and so hold their keys. It waits for no key's lock.
--
-- Returns a letter for each: 'r' if it is claimed, 's' if it is claimed and stale, 'l' if it is
-- claimed after another claim ran out, and 'g' if it is not claimed.
CREATE OR REPLACE FUNCTION @schema@.inbox_claim(p_consumer text, ids bigint[], token bigint, lease interval, skip_stale boolean, hold_early boolean)
RETURNS text LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    letters text[] := array_fill('r'::text, ARRAY[cardinality(ids)]);
    ours bigint[]; -- as ids, with null for each that is not due or whose lock another has
    i integer;
    p record;
    verdict text;
BEGIN
    p_consumer := @schema@.inbox_enter(p_consumer, NULL, NULL);
    ours := ARRAY(SELECT (
        SELECT CASE WHEN (pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, @schema@.inbox_key(source_service, partition_key)))
            AND pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, aggregate))) IS NOT FALSE THEN id END
        FROM @schema@.inbox_parked WHERE id = m.id AND (next_attempt_at <= clock_timestamp()) IS TRUE) FROM unnest(ids) m (id));
    -- The usual message is HELD at the front of its line, and no order guard judges it.
    FOR i IN
        WITH claimed AS (
            UPDATE @schema@.inbox_parked SET claim = token, next_attempt_at = clock_timestamp() + lease WHERE id = ANY (ARRAY(
                SELECT m.id FROM unnest(ours) m (id), LATERAL (
                    SELECT @schema@.inbox_key(source_service, partition_key) AS key, CASE WHEN leads THEN line END AS lowest
                    FROM @schema@.inbox_parked
                    WHERE id = m.id AND (status = 'HELD' AND claim IS NULL AND aggregate IS NULL AND next_attempt_at <= clock_timestamp()) IS TRUE
                    FOR UPDATE SKIP LOCKED) h
                WHERE h.key IS NULL OR @schema@.inbox_head_from(p_consumer, h.key, h.lowest) = m.id))
            RETURNING id)
        SELECT n FROM unnest(ids) WITH ORDINALITY m (id, n) WHERE m.id NOT IN (SELECT id FROM claimed)
    LOOP
        letters[i] := 'g';
        CONTINUE WHEN ours[i] IS NULL;
        -- What a call may have done must be recorded or compensated, however stale it is by now.
        SELECT source_service, partition_key, aggregate, claim IS NOT NULL AS lost, claim IS NULL AND attempt_count = 0 AND (
            SELECT calls ?| '{unanswered,succeeded}' FROM @schema@.inbox_event e
            WHERE (e.event_id, e.consumer, e.source_service) = (k.event_id, k.consumer, k.source_service)) IS NOT TRUE AS untouched
        INTO p FROM @schema@.inbox_parked k WHERE id = ours[i];
        verdict := @schema@.inbox_turn(ours[i], skip_stale AND p.untouched, hold_early);
        CONTINUE WHEN verdict NOT IN ('run', 'stale');
        -- A lower version, or a discarded message that is retried, may have gone in front of a call.
        IF EXISTS (SELECT FROM @schema@.inbox_parked WHERE consumer = p_consumer AND claim IS NOT NULL AND (next_attempt_at > clock_timestamp()
                AND (source_service = p.source_service AND partition_key = p.partition_key OR aggregate = p.aggregate)) IS TRUE) THEN
            UPDATE @schema@.inbox_parked SET next_attempt_at = clock_timestamp() + interval '100 ms' WHERE id = ours[i] AND claim IS NULL;
            CONTINUE;
        END IF;
        UPDATE @schema@.inbox_parked SET claim = token, next_attempt_at = clock_timestamp() + lease WHERE id = ours[i];
        letters[i] := CASE WHEN p.lost THEN 'l' ELSE left(verdict, 1) END;
    END LOOP;
    RETURN array_to_string(letters, '');
END $$;
