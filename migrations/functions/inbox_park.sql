-- For consumers of format 1, which give no time and do not know 'forgotten'.
CREATE OR REPLACE FUNCTION @schema@.inbox_park(m @schema@.inbox_arrival, p_envelope jsonb, p_payload bytea,
    p_status text, wait interval, attempts integer, code text, message text, hold_early boolean)
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN replace(@schema@.inbox_park_at(m, NULL, NULL, p_envelope, p_payload, p_status, wait, attempts, code, message, hold_early),
        'forgotten', 'parked');
END $$;
