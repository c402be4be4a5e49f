-- Parks the messages of a local route, for a relay that has no right to write to the inbox.
-- It takes the arguments of inbox_hold, and sees to what that leaves to a consumer.
CREATE OR REPLACE FUNCTION @schema@.inbox_store_local(p_consumer text, batch @schema@.inbox_arrival[], times timestamptz[],
    fixed boolean[], envelopes jsonb, payloads bytea, starts integer[], lengths integer[])
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    verdict text;
    n integer;
    m @schema@.inbox_arrival;
BEGIN
    p_consumer := @schema@.inbox_enter(@schema@.inbox_present_name(p_consumer), NULL, NULL);
    FOR verdict, n IN
        SELECT * FROM string_to_table(@schema@.inbox_hold(p_consumer, batch, times, fixed, envelopes, payloads, starts, lengths), NULL)
            WITH ORDINALITY v (letter, n) WHERE letter IN ('?', 'c')
    LOOP
        m := batch[n];
        m.consumer := p_consumer;
        IF verdict = '?' THEN
            verdict := left(@schema@.inbox_park_at(m, times[n], fixed[n], envelopes -> (n - 1), substr(payloads, starts[n], lengths[n]),
                'HELD', NULL, 0, NULL, NULL, false), 1);
        END IF;
        CONTINUE WHEN verdict <> 'c';
        INSERT INTO @schema@.inbox_conflict (consumer, source_service, event_id, payload_hash, event_type, tenant_id, aggregate_id, envelope, payload)
        VALUES (m.consumer, m.source, m.id, m.hash, m.type, m.tenant, m.aggregate_id, envelopes -> (n - 1), substr(payloads, starts[n], lengths[n]))
        ON CONFLICT DO NOTHING;
    END LOOP;
    UPDATE @schema@.inbox_consumer SET stored_at = now() WHERE consumer = (
        SELECT consumer FROM @schema@.inbox_consumer
        WHERE consumer = p_consumer AND (stored_at > now() - interval '1 hour') IS NOT TRUE FOR NO KEY UPDATE SKIP LOCKED);
END $$;
REVOKE ALL ON FUNCTION @schema@.inbox_store_local FROM PUBLIC;
