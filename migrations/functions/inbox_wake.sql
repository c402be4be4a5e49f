-- Makes the head of a key's line due if only the line held it.
CREATE OR REPLACE FUNCTION @schema@.inbox_wake(p_consumer text, p_key text) RETURNS void
LANGUAGE plpgsql STRICT AS $$
DECLARE
    head bigint := @schema@.inbox_head(p_consumer, p_key);
BEGIN
    UPDATE @schema@.inbox_parked SET next_attempt_at = now()
    WHERE id = head AND status = 'HELD' AND early_since IS NULL AND next_attempt_at IS NULL;
END $$;
