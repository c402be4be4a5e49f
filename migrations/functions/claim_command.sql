-- Takes a key for the calling transaction, or says why not. The primary key is
-- what stops a second run, at any isolation level; the advisory lock only lets
-- a caller learn of a rival without waiting for it.
CREATE OR REPLACE FUNCTION @schema@.claim_command(
    tenant text, key text, command text, hash bytea, wait boolean, keep_seconds double precision,
    OUT outcome text, OUT http_status integer, OUT http_headers text, OUT body bytea
) LANGUAGE plpgsql VOLATILE
-- A plan made while the table was tiny would scan all of it later.
SET enable_seqscan = off
AS $$
BEGIN
    LOOP
        -- The lookup comes first, so that repeats of a finished command take no lock.
        SELECT CASE WHEN r.command_type <> command OR r.request_hash <> hash THEN 'CONFLICT' ELSE r.status END,
               r.response_status, r.response_headers, r.response
        INTO outcome, http_status, http_headers, body
        FROM @schema@.idempotency_record r
        WHERE r.tenant_id = tenant AND r.idempotency_key = key;
        IF FOUND THEN
            PERFORM @schema@.await_standbys();
            RETURN;
        END IF;

        IF NOT wait AND NOT pg_try_advisory_xact_lock(hashtextextended(key,
                hashtextextended(tenant, '@schema@.idempotency_record'::regclass::oid::bigint))) THEN
            outcome := 'IN_PROGRESS';
            RETURN;
        END IF;

        INSERT INTO @schema@.idempotency_record (tenant_id, idempotency_key, command_type, request_hash, status, expires_at)
        VALUES (tenant, key, command, hash, 'IN_PROGRESS', clock_timestamp() + make_interval(secs => keep_seconds))
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            outcome := 'CLAIMED';
            RETURN;
        END IF;
    END LOOP;
END $$;
