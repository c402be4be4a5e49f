-- Stores the rows of one Go Enqueue call, all or none; false means a duplicate.
-- The subtransaction is rolled back, rather than its rows deleted, so that change
-- data capture never sees a refused row.
CREATE OR REPLACE FUNCTION @schema@.enqueue_rows(list json, payloads bytea) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    violated text;
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        list := @schema@.as_utf8(list::text)::json;
    END IF;
    LOOP
        BEGIN
            INSERT INTO @schema@.outbox (@row_columns@, payload, expires_at, position)
            SELECT @row_columns@, substring(payloads FROM start FOR size), expires_at,
                   @schema@.outbox_place(partition_key, tenant_id, aggregate_id, aggregate_version)
            FROM ROWS FROM (json_to_recordset(list) AS (
                route text, id text, source text, topic text, event_type text, event_version integer, partition_key text,
                tenant_id text, aggregate_type text, aggregate_id text, aggregate_version bigint, content_type text,
                correlation_id text, causation_id text, traceparent text, tracestate text, occurred_at timestamptz,
                available_at timestamptz, headers text, expires_at timestamptz, start integer, size integer)) WITH ORDINALITY AS r
            ORDER BY r.ordinality;
            RETURN true;
        EXCEPTION WHEN unique_violation THEN
            GET STACKED DIAGNOSTICS violated = CONSTRAINT_NAME;
        END;
        IF NOT @schema@.outbox_clashed(violated) THEN
            RETURN false;
        END IF;
    END LOOP;
END $$;
