-- The last place in a line, or null if it is empty. A new place must be above it as well
-- as from inbox_line, which may have been set back, as a move by logical replication leaves it.
CREATE OR REPLACE FUNCTION @schema@.inbox_tail(p_consumer text, p_key text) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN (SELECT line FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = p_key AND consumer = p_consumer AND line IS NOT NULL
            ORDER BY line DESC LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_tail TO PUBLIC;
