-- Moves a timer on every route. False means that it is too late, or that there is no
-- such timer to send.
CREATE OR REPLACE FUNCTION @schema@.reschedule(id text, available_at timestamptz) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    moved boolean;
BEGIN
    IF (available_at >= '0001-01-01Z' AND available_at < '10000-01-01Z') IS NOT TRUE THEN
        RAISE invalid_parameter_value USING MESSAGE = 'postern: reschedule: available_at must be in a year from 1 to 9999';
    END IF;
    moved := @schema@.outbox_change_timer(id, available_at);
    IF moved IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'postern: reschedule: available_at must be before the event''s expires_at, or it could never be sent';
    END IF;
    RETURN moved;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.reschedule TO PUBLIC;
