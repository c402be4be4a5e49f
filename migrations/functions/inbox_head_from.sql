-- The first message of a line. p_from, unless null, is a place that none is below.
CREATE OR REPLACE FUNCTION @schema@.inbox_head_from(p_consumer text, p_key text, p_from bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT id FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = p_key AND consumer = p_consumer
              AND line >= coalesce(p_from, -9223372036854775807)
            ORDER BY line, aggregate_version, id LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_head_from TO PUBLIC;
