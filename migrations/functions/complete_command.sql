CREATE OR REPLACE FUNCTION @schema@.complete_command(tenant text, key text, http_status integer, http_headers text, body bytea)
RETURNS boolean LANGUAGE plpgsql VOLATILE
SET enable_seqscan = off
AS $$
BEGIN
    UPDATE @schema@.idempotency_record r
    SET status = 'COMPLETED', response_status = nullif(http_status, 0), response_headers = nullif(http_headers, ''),
        response = coalesce(body, '')
    WHERE r.tenant_id = tenant AND r.idempotency_key = key AND r.status = 'IN_PROGRESS';
    RETURN FOUND;
END $$;
