-- Copies a message that inbox_discard is taking out of inbox_parked, and no other.
-- It has its owner's rights for the sake of operators with the grants of format 1.
CREATE OR REPLACE FUNCTION @schema@.inbox_keep_discarded(p_id bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO @schema@.inbox_discarded (consumer, source_service, event_id, partition_key, tenant_id, aggregate_id,
        aggregate, aggregate_version, line, last_error_code, parked_at, envelope, payload)
    SELECT consumer, source_service, event_id, p.partition_key, p.tenant_id, p.aggregate_id,
        p.aggregate, p.aggregate_version, p.line, p.last_error_code, p.parked_at, p.envelope, p.payload
    FROM @schema@.inbox_parked p JOIN @schema@.inbox_event e USING (event_id, consumer, source_service)
    WHERE p.id = p_id AND e.status = 'DISCARDED'
    ON CONFLICT DO NOTHING;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_keep_discarded TO PUBLIC;
