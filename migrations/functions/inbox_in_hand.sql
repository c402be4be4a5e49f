-- Returns a letter for each event: 't' if an open transaction has written its record, which
-- inbox_store_local would wait for, and else 'f'. Only an insert can see such a record.
CREATE OR REPLACE FUNCTION @schema@.inbox_in_hand(p_consumer text, sources text[], ids text[]) RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET lock_timeout = '5ms' AS $$
DECLARE
    letters text := '';
BEGIN
    p_consumer := @schema@.inbox_present_name(p_consumer);
    FOR i IN 1 .. cardinality(ids) LOOP
        BEGIN
            INSERT INTO @schema@.inbox_event (consumer, source_service, event_id, event_type, status, payload_hash)
            VALUES (p_consumer, sources[i], ids[i], '', 'HELD', '') ON CONFLICT DO NOTHING;
            RAISE no_data_found; -- This undoes it.
        EXCEPTION
            WHEN no_data_found THEN letters := letters || 'f';
            WHEN lock_not_available THEN letters := letters || 't';
        END;
    END LOOP;
    RETURN letters;
END $$;
REVOKE ALL ON FUNCTION @schema@.inbox_in_hand FROM PUBLIC;
