-- Says whether this very transaction, for the same event, has submitted a command
-- with another payload. It tells nothing of what others have stored.
CREATE OR REPLACE FUNCTION @schema@.command_differs(text, text, text, text, text, bytea)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        $2 := @schema@.as_utf8($2); $3 := @schema@.as_utf8($3); $4 := @schema@.as_utf8($4);
        $5 := @schema@.as_utf8($5);
    END IF;
    RETURN EXISTS (
        SELECT FROM @schema@.workflow_record c JOIN @schema@.outbox o ON o.route = c.route AND o.id = c.id
        WHERE c.command_type = $1 AND coalesce(c.tenant_id, '') = $2 AND c.business_key = $3 AND c.dedup_key = $4
          AND coalesce(c.source_event_id, '') = $5 AND o.payload <> $6
          -- A restored row may bear any transaction id.
          AND c.submitted_in = pg_current_xact_id_if_assigned() AND c.created_at >= now());
END $$;
