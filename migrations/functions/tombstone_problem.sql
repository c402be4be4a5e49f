-- Says why an event that is typed as a tombstone would not delete its key, or returns null.
-- The Go writer has the same rules. The trigger of an older hand-over knows of no tombstones.
CREATE OR REPLACE FUNCTION @schema@.tombstone_problem(name text, content_type text, key text, payload bytea)
RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF (content_type COLLATE "C" ~* '^[[:space:]]*application/vnd[.]postern[.]tombstone[[:space:]]*(;|$)') IS NOT TRUE THEN
        RETURN NULL;
    END IF;
    RETURN CASE
        WHEN content_type <> 'application/vnd.postern.tombstone' THEN 'content_type must be exactly application/vnd.postern.tombstone for a tombstone'
        WHEN octet_length(payload) > 0 THEN 'a tombstone cannot have a payload'
        WHEN key IS NULL THEN 'a tombstone needs a partition_key, or an aggregate_id to make one of'
        WHEN EXISTS (SELECT FROM @schema@.outbox_cdc WHERE route = name)
            THEN format('route %L is handed to Debezium, which cannot send a tombstone', name)
    END;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.tombstone_problem TO PUBLIC;
