-- Deletes the rows that this transaction's admission made of some messages.
CREATE OR REPLACE FUNCTION @schema@.inbox_withdraw(p_consumer text, sources text[], ids text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    p_consumer := @schema@.inbox_present_name(p_consumer);
    FOR i IN 1 .. cardinality(ids) LOOP
        DELETE FROM @schema@.inbox_event WHERE event_id = ids[i] AND consumer = p_consumer AND source_service = sources[i];
    END LOOP;
END $$;
