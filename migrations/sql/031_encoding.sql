-- In a database that is not in UTF-8, mends the text that format 1 stored as UTF-8
-- regardless. It reads the whole outbox there, and takes no lock that stops a writer.
@lock outbox_checkpoint@

DO $$
DECLARE
    declared text := pg_client_encoding();
    r record;
    parked @schema@.outbox_parked;
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN
        RETURN;
    END IF;
    CREATE TRIGGER outbox_encoding BEFORE INSERT ON @schema@.outbox_checkpoint FOR EACH ROW
        WHEN (pg_client_encoding() <> 'UTF8') EXECUTE FUNCTION @schema@.outbox_refuse_encoding();

    -- as_utf8 then reads the text as the writer's session did.
    PERFORM set_config('client_encoding', getdatabaseencoding(), true);
    FOR r IN
        SELECT position FROM @schema@.outbox
        WHERE concat(id, source COLLATE "C", topic, event_type, content_type, partition_key, tenant_id, aggregate_type, aggregate_id,
            correlation_id, causation_id, tracestate, headers) ~ '[^[:ascii:]]'
    LOOP
        BEGIN
            -- The parked row leaves and comes back, so that its tally follows.
            DELETE FROM @schema@.outbox_parked WHERE position = r.position RETURNING * INTO parked;
            UPDATE @schema@.outbox SET
                id = @schema@.as_utf8(id), source = @schema@.as_utf8(source), topic = @schema@.as_utf8(topic),
                event_type = @schema@.as_utf8(event_type), content_type = @schema@.as_utf8(content_type),
                partition_key = @schema@.as_utf8(partition_key), tenant_id = @schema@.as_utf8(tenant_id),
                aggregate_type = @schema@.as_utf8(aggregate_type), aggregate_id = @schema@.as_utf8(aggregate_id),
                correlation_id = @schema@.as_utf8(correlation_id), causation_id = @schema@.as_utf8(causation_id),
                tracestate = @schema@.as_utf8(tracestate), headers = @schema@.as_utf8(headers)
            WHERE position = r.position;
            IF parked.position IS NOT NULL THEN
                parked.partition_key := @schema@.as_utf8(parked.partition_key);
                INSERT INTO @schema@.outbox_parked VALUES (parked.*);
            END IF;
        EXCEPTION WHEN untranslatable_character OR unique_violation THEN
            RAISE WARNING 'postern: the event at position % keeps its text as stored (SQLSTATE %)', r.position, SQLSTATE;
        END;
    END LOOP;
    FOR r IN
        SELECT id FROM @schema@.workflow_record
        WHERE concat(tenant_id, business_key, name, dedup_key, source_event_id, correlation_id) ~ '[^[:ascii:]]'
    LOOP
        BEGIN
            UPDATE @schema@.workflow_record SET
                tenant_id = @schema@.as_utf8(tenant_id), business_key = @schema@.as_utf8(business_key), name = @schema@.as_utf8(name),
                dedup_key = @schema@.as_utf8(dedup_key), source_event_id = @schema@.as_utf8(source_event_id),
                correlation_id = @schema@.as_utf8(correlation_id)
            WHERE id = r.id;
        EXCEPTION WHEN untranslatable_character OR unique_violation THEN
            RAISE WARNING 'postern: the command % keeps its text as stored (SQLSTATE %)', r.id, SQLSTATE;
        END;
    END LOOP;
    PERFORM set_config('client_encoding', declared, true);
END $$;
