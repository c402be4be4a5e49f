-- Gives a conflict the variant of its like, so that it is stored once, or else the
-- next. inbox_repeat has locked the event's row, so no two calls for it run at once.
CREATE OR REPLACE FUNCTION @schema@.inbox_number_conflict() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    SELECT coalesce(min(variant) FILTER (WHERE event_type = NEW.event_type AND tenant_id IS NOT DISTINCT FROM NEW.tenant_id),
                    max(variant) + 1, 0)
    INTO NEW.variant FROM @schema@.inbox_conflict
    WHERE (event_id, consumer, source_service, payload_hash) = (NEW.event_id, NEW.consumer, NEW.source_service, NEW.payload_hash);
    RETURN NEW;
END $$;
