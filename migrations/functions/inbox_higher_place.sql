-- The place of the first higher version of an aggregate in a line, before which a lower one sorts.
CREATE OR REPLACE FUNCTION @schema@.inbox_higher_place(p_consumer text, p_key text, p_aggregate text, p_version bigint) RETURNS bigint
LANGUAGE plpgsql STRICT AS $$
BEGIN
    -- In two steps, since one order by version and place would sort all the higher versions.
    RETURN (WITH higher AS NOT MATERIALIZED (
                SELECT aggregate_version, line FROM @schema@.inbox_parked
                WHERE aggregate = p_aggregate AND consumer = p_consumer
                  AND (@schema@.inbox_key(source_service, partition_key) = p_key AND line IS NOT NULL) IS TRUE) -- By the aggregate's index.
            SELECT min(line) FROM higher WHERE aggregate_version = (
                SELECT aggregate_version FROM higher WHERE aggregate_version > p_version ORDER BY 1 LIMIT 1));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_higher_place TO PUBLIC;
