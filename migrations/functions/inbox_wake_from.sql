-- Makes the head of a line due if only the line held it. p_from is for inbox_head_from.
CREATE OR REPLACE FUNCTION @schema@.inbox_wake_from(p_consumer text, p_key text, p_from bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    head bigint := @schema@.inbox_head_from(p_consumer, p_key, p_from);
BEGIN
    UPDATE @schema@.inbox_parked SET next_attempt_at = coalesce(next_attempt_at, now()), leads = true
    WHERE id = head AND status = 'HELD' AND early_since IS NULL AND (next_attempt_at IS NULL OR NOT leads);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_wake_from TO PUBLIC;
