-- For consumers of format 1, which give no times.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit_batch(p_consumer text, batch @schema@.inbox_arrival[], idle text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN @schema@.inbox_admit_batch_at(p_consumer, batch, NULL, NULL, idle);
END $$;
