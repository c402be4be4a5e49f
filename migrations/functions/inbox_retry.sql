-- Makes a FAILED, DEAD or SCHEDULED message due, unless an effect is calling for it.
CREATE OR REPLACE FUNCTION @schema@.inbox_retry(p_id bigint, due timestamptz DEFAULT now()) RETURNS boolean
LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM @schema@.inbox_lock(consumer, @schema@.inbox_key(source_service, partition_key)) FROM @schema@.inbox_parked WHERE id = p_id;
    PERFORM FROM @schema@.inbox_parked WHERE id = p_id FOR NO KEY UPDATE; -- It may have no key.
    RETURN coalesce((
        SELECT @schema@.inbox_set(id, replace(status, 'DEAD', 'FAILED'), due - clock_timestamp(), 0, NULL, NULL)
        FROM @schema@.inbox_parked WHERE id = p_id AND status <> 'HELD' AND (claim IS NOT NULL AND next_attempt_at > clock_timestamp()) IS NOT TRUE), false);
END $$;
