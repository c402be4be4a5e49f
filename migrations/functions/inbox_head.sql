CREATE OR REPLACE FUNCTION @schema@.inbox_head(p_consumer text, p_key text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN (SELECT id FROM @schema@.inbox_parked
            WHERE partition_key = p_key AND consumer = p_consumer AND line IS NOT NULL
            ORDER BY line, aggregate_version, id LIMIT 1);
END $$;
