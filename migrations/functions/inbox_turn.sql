-- Locks a parked message and says whether its turn has come: 'run' or 'stale' if so, 'held' if
-- it must wait on, and 'gone' if it is not due or another instance has it.
CREATE OR REPLACE FUNCTION @schema@.inbox_turn(p_id bigint, skip_stale boolean, hold_early boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    p record;
    verdict text;
BEGIN
    IF NOT (SELECT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(consumer, @schema@.inbox_key(source_service, partition_key)))
            FROM @schema@.inbox_parked WHERE id = p_id) THEN
        RETURN 'gone';
    END IF;
    SELECT consumer, @schema@.inbox_key(source_service, partition_key) AS key, CASE WHEN leads THEN line END AS lowest,
        aggregate, aggregate_version, next_attempt_at INTO p
    FROM @schema@.inbox_parked WHERE id = p_id FOR UPDATE SKIP LOCKED;
    IF (p.next_attempt_at <= clock_timestamp()) IS NOT TRUE THEN
        RETURN 'gone';
    END IF;
    IF p.key IS NOT NULL AND @schema@.inbox_head_from(p.consumer, p.key, p.lowest) IS DISTINCT FROM p_id THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, NULL, NULL);
        IF @schema@.inbox_head(p.consumer, p.key) <> p_id THEN
            RETURN 'held';
        END IF;
    END IF;
    verdict := @schema@.inbox_judge(p.consumer, p.aggregate, p.aggregate_version, skip_stale, hold_early);
    IF verdict = 'early' THEN
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, 'early_version', NULL);
        RETURN 'held';
    END IF;
    IF p.key IS NULL AND skip_stale AND @schema@.inbox_overtakes(p.consumer, p.aggregate, p.aggregate_version, p.next_attempt_at) THEN
        RETURN 'gone';
    END IF;
    RETURN verdict;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_turn TO PUBLIC;
