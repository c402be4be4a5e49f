-- Counts a repeat and renews its row. Returns 'duplicate' or 'conflict'; null for
-- an unknown event. A message without a type, as an event may be that is also sent
-- outside Postern, is not expected to name its tenant either.
CREATE OR REPLACE FUNCTION @schema@.inbox_repeat(m @schema@.inbox_arrival) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    verdict text;
BEGIN
    UPDATE @schema@.inbox_event SET duplicate_count = duplicate_count + 1, renewed_at = now()
    WHERE event_id = m.id AND consumer = m.consumer AND source_service = m.source
    RETURNING CASE WHEN payload_hash = m.hash AND CASE
        WHEN '' IN (event_type, m.type) THEN coalesce(tenant_id = m.tenant, true)
        ELSE event_type = m.type AND tenant_id IS NOT DISTINCT FROM m.tenant END
    THEN 'duplicate' ELSE 'conflict' END INTO verdict;
    RETURN verdict;
END $$;
