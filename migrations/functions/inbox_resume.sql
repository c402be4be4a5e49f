-- Begins the transaction of a parked message's retry. After 'run' or 'stale' it
-- is unparked; 'held' means that it must wait on, and 'gone' that it is not due
-- or that another instance has it. next_id is the key's next message, if due.
-- There is no lease to run out: the locks last as long as the transaction.
CREATE OR REPLACE FUNCTION @schema@.inbox_resume(p_id bigint, skip_stale boolean, hold_early boolean, idle text,
    OUT verdict text, OUT next_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_enter(consumer, NULL, NULL) FROM @schema@.inbox_parked WHERE id = p_id;
    idle := @schema@.inbox_limit_idle(idle);
    verdict := 'gone';
    IF NOT (SELECT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, @schema@.inbox_key(source_service, partition_key)))
            FROM @schema@.inbox_parked WHERE id = p_id) THEN
        RETURN;
    END IF;
    SELECT consumer, @schema@.inbox_key(source_service, partition_key) AS key, CASE WHEN leads THEN line END AS lowest,
        aggregate, aggregate_version, next_attempt_at INTO p
    FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE SKIP LOCKED;
    IF (p.next_attempt_at <= clock_timestamp()) IS NOT TRUE THEN
        RETURN;
    END IF;
    IF p.key IS NOT NULL AND @schema@.inbox_head_from(p.consumer, p.key, p.lowest) IS DISTINCT FROM p_id THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, NULL, NULL);
        IF @schema@.inbox_head(p.consumer, p.key) <> p_id THEN
            verdict := 'held';
            RETURN;
        END IF;
    END IF;
    verdict := @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, skip_stale, hold_early);
    IF verdict = 'early' THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, 'early_version', NULL);
        verdict := 'held';
        RETURN;
    END IF;
    IF p.key IS NULL AND skip_stale AND @schema@.inbox_overtakes(p.consumer, p.aggregate, p.aggregate_version, p.next_attempt_at) THEN
        verdict := 'gone';
        RETURN;
    END IF;
    PERFORM @schema@.inbox_unpark(p_id, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END);
    PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
    next_id := @schema@.inbox_head_from(p.consumer, p.key, p.lowest);
    -- IS TRUE keeps the planner from scanning an index of due messages, which an old snapshot fills.
    next_id := (SELECT id FROM @schema@.inbox_parked WHERE id = next_id AND (next_attempt_at <= clock_timestamp()) IS TRUE);
END $$;
