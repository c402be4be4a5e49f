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
        aggregate, aggregate_version, claim IS NOT NULL OR last_error_code IS NOT NULL AND (
            SELECT calls ?| '{unanswered,succeeded,given_up}' FROM @schema@.inbox_event e
            WHERE (e.event_id, e.consumer, e.source_service) = (k.event_id, k.consumer, k.source_service)) AS called INTO p
    FROM @schema@.inbox_parked k WHERE id = p_id;
    -- A handler has neither the key of an effect's call nor its GiveUp. The two share a name during a deploy.
    IF p.called THEN
        PERFORM @schema@.inbox_set(p_id, 'FAILED', '5 s', 0, 'needs_effect',
            'an effect has called for it, so a handler cannot take it; run the effect until it is finished, or discard it');
        verdict := 'held';
        RETURN;
    END IF;
    PERFORM @schema@.inbox_unpark(p_id, CASE verdict WHEN 'run' THEN 'PROCESSED' ELSE 'STALE' END);
    PERFORM @schema@.inbox_advance(p.consumer, p.aggregate, p.aggregate_version, false);
    next_id := @schema@.inbox_head_from(p.consumer, p.key, p.lowest);
    -- IS TRUE keeps the planner from scanning an index of due messages, which an old snapshot fills.
    next_id := (SELECT id FROM @schema@.inbox_parked WHERE id = next_id AND (next_attempt_at <= clock_timestamp()) IS TRUE);
END $$;
