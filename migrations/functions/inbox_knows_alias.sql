-- Says whether the consumer has a record or a tombstone of m, which is another
-- reading of a message that this transaction has just admitted or parked. Of two
-- transactions that each have one reading, one therefore waits for the other.
--
-- A webhook's record has a topic if its id is as it was sent. With by_naming, only
-- what was named in m's way counts: among the others, that id is another event.
CREATE OR REPLACE FUNCTION @schema@.inbox_knows_alias(m @schema@.inbox_arrival, by_naming boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '5s' AS $$
BEGIN
    m.consumer := @schema@.inbox_enter(m.consumer, ARRAY[m.source], ARRAY[m.id]);
    -- Only an insert waits for a record that is not committed yet. It is taken back.
    BEGIN
        INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash)
        VALUES (m.consumer, m.source, m.id, m.type, 'HELD', m.hash) ON CONFLICT DO NOTHING;
        RAISE no_data_found;
    EXCEPTION WHEN no_data_found THEN
        NULL;
    END;
    RETURN EXISTS (
        SELECT FROM @schema@.inbox_event
        WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source AND payload_hash = m.hash
          AND (NOT by_naming OR (topic IS NULL) = (m.topic IS NULL))
    ) OR EXISTS (
        SELECT FROM @schema@.inbox_visible_tombstone
        WHERE id_hash = @schema@.inbox_digest(m.source, m.id) AND consumer = m.consumer
          AND content_hash = @schema@.inbox_digest(m.type, m.tenant, m.hash)
          AND (NOT by_naming OR id_as_sent = (m.topic IS NOT NULL)));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_knows_alias TO PUBLIC;
