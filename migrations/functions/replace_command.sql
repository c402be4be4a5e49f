-- Records, under a new id, a command that record_command took for a repeat; false
-- means that the earlier one has not been discarded. The trigger workflow_admit
-- decides, because a writer may not read the tables.
CREATE OR REPLACE FUNCTION @schema@.replace_command(text, text, text, text, text, text, text, text, text)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        $2 := @schema@.as_utf8($2); $3 := @schema@.as_utf8($3); $5 := @schema@.as_utf8($5);
        $6 := @schema@.as_utf8($6); $7 := @schema@.as_utf8($7); $8 := @schema@.as_utf8($8);
        $9 := @schema@.as_utf8($9);
    END IF;
    INSERT INTO @schema@.workflow_record (
        id, first_id, route, tenant_id, command_type, business_key, name, dedup_key, source_event_id, correlation_id)
    VALUES ($1, $1, $2, $3, $4, $5, $6, $7, $8, $9);
    RETURN FOUND;
EXCEPTION WHEN unique_violation THEN
    RETURN false;
END $$;
