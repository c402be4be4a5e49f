-- The triggers of a hand-over call this for a row that Debezium would not deliver
-- as promised. Other outboxes have no trigger, and pay nothing.
CREATE OR REPLACE FUNCTION @schema@.cdc_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format('postern: route %L is handed to Debezium, which %s', NEW.route, CASE
        WHEN TG_OP = 'UPDATE' THEN 'would never see events that are moved to it'
        WHEN NEW.content_type = 'application/vnd.postern.tombstone' THEN 'cannot send a tombstone'
        WHEN NEW.headers IS NOT NULL THEN 'cannot send headers'
        WHEN NEW.available_at IS NOT NULL THEN 'cannot wait for available_at'
        WHEN NEW.expires_at IS NOT NULL THEN 'cannot heed expires_at'
        ELSE format('takes a payload of at most %s bytes', TG_ARGV[0])
    END);
END $$;
