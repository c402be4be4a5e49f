-- A new place in a key's line: the back, or that of the first higher version of
-- the same aggregate, before which the lower one sorts.
CREATE OR REPLACE FUNCTION @schema@.inbox_place(p_consumer text, p_key text, p_aggregate text, p_version bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    place bigint;
BEGIN
    IF p_key IS NULL THEN
        RETURN NULL;
    ELSIF p_aggregate IS NOT NULL THEN
        SELECT line INTO place FROM @schema@.inbox_parked
        WHERE aggregate = p_aggregate AND consumer = p_consumer AND aggregate_version > p_version
          AND partition_key = p_key AND line IS NOT NULL
        ORDER BY aggregate_version, line LIMIT 1;
    END IF;
    -- The sequence may have been set back, as a move by logical replication leaves it.
    RETURN coalesce(place, greatest(nextval('@schema@.inbox_line'), (
        SELECT line + 1 FROM @schema@.inbox_parked
        WHERE partition_key = p_key AND consumer = p_consumer AND line IS NOT NULL ORDER BY line DESC LIMIT 1)));
END $$;
