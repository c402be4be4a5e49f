-- Raises unless a renamed route's former name is free to take events from. Then it
-- carries out the retries and discards that wait there, and returns that name's
-- high-water mark. Replays are left to outbox_take_replays.
CREATE OR REPLACE FUNCTION @schema@.outbox_vacate(former text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    latest @schema@.outbox_checkpoint;
    discard record;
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
    PERFORM @schema@.outbox_discard_unsent(former);
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = former ORDER BY n DESC LIMIT 1;
    WHILE (SELECT more FROM @schema@.outbox_obey(former, NULL, '{}')) LOOP
    END LOOP;
    -- Adopted events start again as pending, which would send those that a discard has
    -- yet to reach. Members are positions of 8 bytes; || unpacks them once.
    FOR discard IN SELECT o.id, s.members || '' AS members FROM @schema@.operation_selection s
            JOIN @schema@.operation o ON o.id = s.operation_id WHERE o.action = 'discard' ORDER BY o.id LOOP
        IF EXISTS (SELECT FROM @schema@.outbox_parked WHERE route = former AND status IN ('DEAD', 'HELD') AND int8send(position) IN (
                SELECT substr(discard.members, at, 8) FROM generate_series(1, length(discard.members), 8) at)) THEN
            RAISE SQLSTATE 'PO010' USING MESSAGE = format(
                'an unfinished discard has events of the route''s former name %L, which would be sent; '
                'run postern operations continue %s, or postern operations abandon %2$s to keep them', former, discard.id);
        END IF;
    END LOOP;
    RETURN coalesce(latest.high_water, 0);
END $$;
