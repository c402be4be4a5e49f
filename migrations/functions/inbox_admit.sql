-- For consumers of format 1, which give no time.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit(m @schema@.inbox_arrival, skip_stale boolean, hold_early boolean, idle text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('postern.format', '1', true); -- for inbox_enter
    RETURN @schema@.inbox_admit_at(m.consumer, m.source, m.id, m.type, m.key, m.hash, m.tenant, m.aggregate_id, m.correlation,
        m.broker, m.topic, m.broker_partition, m.broker_offset, m.aggregate, m.version, NULL, NULL, NULL, skip_stale, hold_early, idle);
END $$;
