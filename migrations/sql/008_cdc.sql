-- Routes that Debezium delivers, by change data capture.

-- One row per hand-over. Only while it is active does the relay leave the route's
-- events to the connector. It is lost, for good, once its slot has been seen gone.
CREATE TABLE @schema@.outbox_cdc (
    route       text COLLATE "C" PRIMARY KEY,
    -- Names the publication, the triggers and the connector too.
    slot        text NOT NULL UNIQUE,
    state       text NOT NULL CHECK (state IN ('starting', 'active', 'stopping', 'lost')),
    max_payload integer NOT NULL
);

-- Connectors write here, so that their slots move on while their routes are idle.
CREATE TABLE @schema@.outbox_cdc_heartbeat (
    n bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY
);

-- Each hand-over with its slot. Slots exist on the primary alone.
CREATE VIEW @schema@.outbox_cdc_slot AS
SELECT c.route, c.slot, c.state,
       CASE WHEN pg_is_in_recovery() THEN 'unknown'
            WHEN c.state = 'lost' OR s.slot_name IS NULL OR s.wal_status = 'lost' THEN 'lost'
            WHEN NOT s.active THEN 'inactive'
            ELSE 'ok' END AS health,
       CASE WHEN NOT pg_is_in_recovery() THEN (pg_current_wal_lsn() - s.confirmed_flush_lsn)::bigint END AS lag_bytes,
       s.confirmed_flush_lsn, s.active_pid
FROM @schema@.outbox_cdc c
LEFT JOIN pg_catalog.pg_replication_slots s ON s.slot_name = c.slot AND s.database = current_database();

-- The triggers of a hand-over call this for a row that Debezium would not deliver
-- as promised. Other outboxes have no trigger, and pay nothing.
CREATE FUNCTION @schema@.cdc_refuse() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = format('postern: route %L is handed to Debezium, which %s', NEW.route, CASE
        WHEN TG_OP = 'UPDATE' THEN 'would never see events that are moved to it'
        WHEN NEW.headers IS NOT NULL THEN 'cannot send headers'
        WHEN NEW.available_at IS NOT NULL THEN 'cannot wait for available_at'
        ELSE format('takes a payload of at most %s bytes', TG_ARGV[0])
    END);
END $$;

-- Lets a Go Enqueue call be refused before a trigger aborts its transaction. It
-- returns the least n among the listed rows that a trigger would refuse.
CREATE FUNCTION @schema@.cdc_first_refused(list text) RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (SELECT min(r.n) FROM @schema@.outbox_cdc c
            JOIN json_to_recordset(list::json) AS r (n integer, route text, plain boolean, size integer) ON r.route = c.route
            WHERE NOT r.plain OR r.size > c.max_payload);
END $$;
