-- For consumers of format 1, which give no times.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_batch(p_consumer text, batch @schema@.inbox_arrival[], idle text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('postern.format', '1', true); -- for inbox_enter
    RETURN @schema@.inbox_admit_batch_at(p_consumer, array_agg(source), array_agg(id), array_agg(type), array_agg(key),
        string_agg(coalesce(hash, sha256('')), ''), array_agg(tenant), array_agg(aggregate_id), array_agg(correlation), array_agg(broker),
        array_agg(topic), array_agg(broker_partition), array_agg(broker_offset), array_agg(aggregate), NULL, NULL, idle)
    FROM unnest(batch);
END $$;
