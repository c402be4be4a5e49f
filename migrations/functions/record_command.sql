-- Records a command; false means a repeat. It has two paths for the reason that
-- enqueue_row has.
CREATE OR REPLACE FUNCTION @schema@.record_command(text, text, text, text, text, text, text, text, text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        $1 := @schema@.as_utf8($1); $2 := @schema@.as_utf8($2); $3 := @schema@.as_utf8($3);
        $5 := @schema@.as_utf8($5); $6 := @schema@.as_utf8($6); $7 := @schema@.as_utf8($7);
        $8 := @schema@.as_utf8($8); $9 := @schema@.as_utf8($9);
    END IF;
    IF current_setting('transaction_isolation') = 'read committed' THEN
        INSERT INTO @schema@.workflow_record (
            id, route, tenant_id, command_type, business_key, name, dedup_key, source_event_id, correlation_id)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING;
        RETURN FOUND;
    END IF;
    BEGIN
        INSERT INTO @schema@.workflow_record (
            id, route, tenant_id, command_type, business_key, name, dedup_key, source_event_id, correlation_id)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9);
        RETURN true;
    EXCEPTION WHEN unique_violation THEN
        RETURN false;
    END;
END $$;
