-- Says which tenant a claimed command's scope belongs to.
CREATE OR REPLACE FUNCTION @schema@.own_command(scope text, key text, owner text)
RETURNS boolean LANGUAGE plpgsql VOLATILE
SET enable_seqscan = off
AS $$
BEGIN
    UPDATE @schema@.idempotency_record r SET owner_tenant = owner WHERE r.tenant_id = scope AND r.idempotency_key = key;
    RETURN FOUND;
END $$;
