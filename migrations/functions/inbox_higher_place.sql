-- The place of the first higher version of an aggregate in a line, before which a lower one sorts.
CREATE OR REPLACE FUNCTION @schema@.inbox_higher_place(p_consumer text, p_key text, p_aggregate text, p_version bigint) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    RETURN (SELECT line FROM @schema@.inbox_parked
            WHERE aggregate = p_aggregate AND consumer = p_consumer AND aggregate_version > p_version
              AND (@schema@.inbox_key(source_service, partition_key) = p_key AND line IS NOT NULL) IS TRUE -- By the aggregate's index.
            ORDER BY aggregate_version, line LIMIT 1);
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_higher_place TO PUBLIC;
