-- Timers, which are the events whose available_at is after their created_at, and expiry.

@lock outbox, outbox_parked, outbox_outcome@

ALTER TABLE @schema@.outbox ADD expires_at timestamptz;
-- The event's own, copied so that an index finds the parked rows that have expired.
ALTER TABLE @schema@.outbox_parked ADD expires_at timestamptz;
ALTER TABLE @schema@.outbox_outcome ADD expired boolean;

-- The timers that have been claimed by a relay, cancelled or moved. A claim and a cancel
-- are for good, and exclude each other. Whoever writes a row has locked its event's. A
-- foreign key would cost the retention of every event.
CREATE TABLE @schema@.outbox_timer (
    position     bigint PRIMARY KEY,
    claimed_at   timestamptz,
    cancelled_at timestamptz,
    moved_at     timestamptz
);

-- The cancels and moves that a route's holder has yet to apply to its parked rows. Writers
-- only add rows and the holder only deletes them, so neither waits for the other.
CREATE TABLE @schema@.outbox_timer_change (
    route    text COLLATE "C" NOT NULL,
    position bigint NOT NULL,
    -- If set, the change waits until the cursor is here, and is applied with its fellows.
    together bigint
);
CREATE INDEX outbox_timer_change_route ON @schema@.outbox_timer_change (route, position);

-- Relays with the grants of format 1 must obey them too.
GRANT SELECT ON @schema@.outbox_timer, @schema@.outbox_timer_change TO PUBLIC;
