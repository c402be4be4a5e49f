-- Locks a message that a relay parked under a provisional id, and reports whether it is this
-- transaction's to name: it is due, first in its line or the inbox_next_unread of the first,
-- and no other instance has it.
CREATE OR REPLACE FUNCTION @schema@.inbox_take_unread(p_id bigint, provisional text) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    p record;
BEGIN
    SELECT @schema@.inbox_enter(consumer, NULL, NULL) AS consumer, @schema@.inbox_key(source_service, partition_key) AS key INTO p
    FROM @schema@.inbox_parked WHERE id = p_id;
    IF NOT pg_try_advisory_xact_lock(@schema@.inbox_lock_id(p.consumer, p.key)) THEN
        RETURN false;
    END IF;
    PERFORM FROM @schema@.inbox_parked
    WHERE id = p_id AND (event_id = provisional AND next_attempt_at <= clock_timestamp()) IS TRUE FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF @schema@.inbox_head(p.consumer, p.key) <> p_id THEN
        IF @schema@.inbox_next_unread(@schema@.inbox_head(p.consumer, p.key)) = p_id THEN
            RETURN true;
        END IF;
        PERFORM @schema@.inbox_set(p_id, 'HELD', NULL, 0, NULL, NULL);
    END IF;
    RETURN (@schema@.inbox_head(p.consumer, p.key) = p_id) IS NOT FALSE;
END $$;
