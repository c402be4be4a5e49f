-- For consumers of format 1, which give no time.
CREATE OR REPLACE FUNCTION @schema@.inbox_admit(m @schema@.inbox_arrival, skip_stale boolean, hold_early boolean, idle text)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN @schema@.inbox_admit_at(m, NULL, NULL, skip_stale, hold_early, idle);
END $$;
