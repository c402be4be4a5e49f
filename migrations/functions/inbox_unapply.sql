-- Says that the version just given to inbox_advance took no effect.
CREATE OR REPLACE FUNCTION @schema@.inbox_unapply(p_consumer text, p_aggregate text) RETURNS void
LANGUAGE plpgsql STRICT SET enable_seqscan = off AS $$
BEGIN
    UPDATE @schema@.inbox_version SET applied = nullif(coalesce(applied_before, 0), version)
    WHERE ctid = (SELECT address FROM @schema@.inbox_latest(p_consumer, p_aggregate));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_unapply TO PUBLIC;
