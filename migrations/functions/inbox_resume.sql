-- Begins the transaction of a parked message's retry. The verdict is that of inbox_turn, and
-- after 'run' or 'stale' the message is unparked. next_id is the key's next message, if due.
-- There is no lease to run out: the locks last as long as the transaction.
CREATE OR REPLACE FUNCTION @schema@.inbox_resume(p_id bigint, skip_stale boolean, hold_early boolean, idle text,
    OUT verdict text, OUT next_id bigint)
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    p record;
BEGIN
    PERFORM @schema@.inbox_enter(consumer, NULL, NULL) FROM @schema@.inbox_parked WHERE id = p_id;
    idle := @schema@.inbox_limit_idle(idle);
    verdict := @schema@.inbox_turn(p_id, skip_stale, hold_early);
    IF verdict NOT IN ('run', 'stale') THEN
        RETURN;
    END IF;
    SELECT consumer, @schema@.inbox_key(source_service, partition_key) AS key, CASE WHEN leads THEN line END AS lowest,
        aggregate, aggregate_version INTO p
    FROM @schema@.inbox_parked WHERE id = p_id;
    PERFORM @schema@.inbox_unpark(p_id, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END);
    PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
    next_id := @schema@.inbox_head_from(p.consumer, p.key, p.lowest);
    -- IS TRUE keeps the planner from scanning an index of due messages, which an old snapshot fills.
    next_id := (SELECT id FROM @schema@.inbox_parked WHERE id = next_id AND (next_attempt_at <= clock_timestamp()) IS TRUE);
END $$;
