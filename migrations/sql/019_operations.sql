-- What operators select and pause, and what routes report to them.

@lock outbox, outbox_pause@

-- The events that an unfinished operation was confirmed for, as eight bytes each: a
-- position, or a hash of an inbox message. They are apart from its detail, which
-- every batch rewrites.
CREATE TABLE @schema@.operation_selection (
    operation_id bigint PRIMARY KEY,
    members      bytea NOT NULL
);

-- The position that gave a row its place in its key's order, if a backfill has copied or moved it.
ALTER TABLE @schema@.outbox ADD origin bigint;

-- The unfinished backfills. Each holds its route, and keeps retention from both.
CREATE TABLE @schema@.outbox_backfill (
    route        text COLLATE "C" PRIMARY KEY,
    source       text COLLATE "C" NOT NULL,
    operation_id bigint NOT NULL,
    -- Counted here, since a batch's copies may commit before its operation's progress does.
    copied       bigint NOT NULL DEFAULT 0
);

-- Where rows were that a backfill has moved. A relay of any release may look for one
-- there, to see that the database has not gone backwards.
CREATE TABLE @schema@.outbox_vacated (
    position   bigint PRIMARY KEY,
    created_at timestamptz NOT NULL
);
GRANT SELECT ON @schema@.outbox_vacated TO PUBLIC;

-- The past of the events that have failed or been repaired; see history_add. Operators
-- and the route's holder each have a row, so that neither waits for the other. A foreign
-- key would cost the retention of every event.
CREATE TABLE @schema@.outbox_history (
    position         bigint NOT NULL,
    -- Those made before a replay or a route's renaming, which begin the count anew.
    earlier_attempts integer NOT NULL DEFAULT 0,
    by_operators     boolean NOT NULL,
    steps            jsonb NOT NULL,
    PRIMARY KEY (position, by_operators)
);

-- A row with a lane or a tenant pauses only that. A relay of format 1 cannot
-- tell, and so pauses the whole route.
ALTER TABLE @schema@.outbox_pause
    ADD lane text COLLATE "C" NOT NULL DEFAULT '',
    ADD tenant text COLLATE "C" NOT NULL DEFAULT '',
    DROP CONSTRAINT outbox_pause_pkey, ADD PRIMARY KEY (route, lane, tenant);

CREATE OR REPLACE VIEW @schema@.outbox_route AS
WITH RECURSIVE logged (route) AS (
    SELECT min(route) FROM @schema@.outbox
    UNION ALL
    SELECT (SELECT min(o.route) FROM @schema@.outbox o WHERE o.route > l.route) FROM logged l WHERE l.route IS NOT NULL
), served (route) AS (
    SELECT min(route) FROM @schema@.outbox_checkpoint
    UNION ALL
    SELECT (SELECT min(c.route) FROM @schema@.outbox_checkpoint c WHERE c.route > s.route) FROM served s WHERE s.route IS NOT NULL
)
SELECT r.route,
       coalesce(c.high_water, 0) AS high_water,
       CASE WHEN c.lease_until > now() THEN c.holder END AS holder,
       CASE WHEN c.lease_until > now() THEN c.lease_until END AS lease_until,
       CASE WHEN c.lease_until > now() THEN c.in_flight ELSE '{}' END AS in_flight,
       CASE WHEN c.lease_until > now() THEN c.outage END AS outage,
       c.created_at AS checkpoint_at,
       EXISTS (SELECT FROM @schema@.outbox_pause p WHERE p.route = r.route AND p.lane = '' AND p.tenant = '') AS paused
FROM (SELECT route FROM logged UNION SELECT route FROM served) r
LEFT JOIN LATERAL (
    SELECT * FROM @schema@.outbox_checkpoint c WHERE c.route = r.route ORDER BY c.n DESC LIMIT 1
) c ON true
WHERE r.route IS NOT NULL;

-- What only a route's holder knows. It is written apart from checkpoints, every
-- few seconds while the route is busy or in trouble.
CREATE TABLE @schema@.outbox_report (
    route       text COLLATE "C" PRIMARY KEY,
    holder      text NOT NULL,
    reported_at timestamptz NOT NULL,
    -- When an event was last delivered, or all that waited was meant to.
    moved_at    timestamptz,
    -- The position of the oldest event of a stalled lane.
    stalled     bigint,
    -- The lanes in trouble, as JSON in UTF-8 whatever the database's encoding.
    lanes       bytea
);
