-- Keeps the hash of a command that succeeded, as its record is deleted.
CREATE OR REPLACE FUNCTION @schema@.workflow_remember()
RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO @schema@.workflow_done
    VALUES (@schema@.command_hash(OLD.command_type, OLD.tenant_id, OLD.business_key,
                replace(OLD.dedup_key, coalesce(' replaced by ' || OLD.replaced_by, ''), '')), OLD.process_instance_id)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END $$;
-- Whoever may execute it could put it on a table of their own.
REVOKE EXECUTE ON FUNCTION @schema@.workflow_remember FROM PUBLIC;
