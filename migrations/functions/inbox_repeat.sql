-- Counts a repeat, and returns 'duplicate' or 'conflict'; null for an unknown event.
CREATE OR REPLACE FUNCTION @schema@.inbox_repeat(m @schema@.inbox_arrival) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    verdict text;
BEGIN
    UPDATE @schema@.inbox_event SET duplicate_count = duplicate_count + 1
    WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source
    RETURNING CASE WHEN payload_hash = m.hash THEN 'duplicate' ELSE 'conflict' END INTO verdict;
    RETURN verdict;
END $$;
