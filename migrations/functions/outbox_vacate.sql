-- Raises unless a renamed route's former name is free to take events from. Then it
-- carries out the retries and discards that wait there, and returns that name's
-- high-water mark. Replays are left to outbox_take_replays.
CREATE OR REPLACE FUNCTION @schema@.outbox_vacate(former text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    latest @schema@.outbox_checkpoint;
BEGIN
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = former ORDER BY n DESC LIMIT 1;
    IF latest.lease_until > clock_timestamp() THEN
        RAISE SQLSTATE 'PO004' USING MESSAGE = format('a relay still holds the route''s former name %L', former);
    END IF;
    IF EXISTS (SELECT FROM @schema@.outbox_pause WHERE route = former) THEN
        RAISE SQLSTATE 'PO010' USING MESSAGE = format(
            'the route is paused under its former name %L; resume that, after pausing the new name if it is to stay paused', former);
    END IF;
    IF EXISTS (SELECT FROM @schema@.outbox_cdc WHERE route = former) THEN
        RAISE SQLSTATE 'PO010' USING MESSAGE = format(
            'the route''s former name %L is handed to Debezium, which would overtake it; run postern debezium stop on that name', former);
    END IF;
    PERFORM @schema@.outbox_lock_requests(false);
    WHILE (SELECT more FROM @schema@.outbox_obey(former, NULL, '{}')) LOOP
    END LOOP;
    RETURN coalesce(latest.high_water, 0);
END $$;
