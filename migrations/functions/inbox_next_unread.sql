-- If p_id is an early version that leads its line, returns the first message there that has a
-- provisional id. That is named out of turn, since only then can it pass a higher version.
CREATE OR REPLACE FUNCTION @schema@.inbox_next_unread(p_id bigint) RETURNS bigint
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
DECLARE
    p record;
BEGIN
    SELECT consumer, @schema@.inbox_key(source_service, partition_key) AS key INTO p
    FROM @schema@.inbox_parked WHERE id = p_id AND (early_since IS NOT NULL) IS TRUE;
    IF @schema@.inbox_head(p.consumer, p.key) IS DISTINCT FROM p_id THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT id FROM @schema@.inbox_parked
            WHERE @schema@.inbox_key(source_service, partition_key) = p.key AND consumer = p.consumer AND line IS NOT NULL
              AND (event_id COLLATE "C" ~ '^no-id#sha256:-unread-[^#]*$') IS TRUE
            ORDER BY line, aggregate_version, id LIMIT 1);
END $$;
