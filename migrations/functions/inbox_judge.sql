-- Locks an aggregate and says whether a version is stale, early or fit to run.
CREATE OR REPLACE FUNCTION @schema@.inbox_judge(p_consumer text, p_aggregate text, p_version bigint, skip_stale boolean, hold_early boolean)
RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    handled bigint;
    took_effect bigint;
BEGIN
    IF p_aggregate IS NULL THEN
        RETURN 'run';
    END IF;
    PERFORM @schema@.inbox_lock(p_consumer, p_aggregate);
    SELECT version, applied INTO handled, took_effect FROM @schema@.inbox_latest(p_consumer, p_aggregate);
    RETURN CASE WHEN skip_stale AND p_version < took_effect THEN 'stale'
                WHEN hold_early AND p_version - 1 > coalesce(handled, 0) THEN 'early'
                ELSE 'run' END;
END $$;
