-- The outbox: a log, each route's cursor over it, and the events in trouble.

-- A cache would hand out positions out of order, which breaks per-key order.
CREATE SEQUENCE @schema@.outbox_position CACHE 1;

-- One row per event and route. Delivery never updates it. It has no CHECK
-- constraints, which PostgreSQL would prepare anew for each insert.
CREATE TABLE @schema@.outbox (
    -- The owner of a position has a transaction id before it has the position,
    -- so the relay can name every transaction that might still fill a gap.
    position          bigint PRIMARY KEY DEFAULT CASE WHEN pg_current_xact_id() IS NOT NULL
                          THEN nextval('@schema@.outbox_position') END,
    created_at        timestamptz NOT NULL DEFAULT clock_timestamp(),
    occurred_at       timestamptz NOT NULL,
    event_version     integer NOT NULL,
    route             text COLLATE "C" NOT NULL,
    id                text COLLATE "C" NOT NULL,
    source            text NOT NULL,
    topic             text NOT NULL,
    event_type        text COLLATE "C" NOT NULL,
    content_type      text NOT NULL,
    partition_key     text COLLATE "C",
    tenant_id         text COLLATE "C",
    aggregate_type    text COLLATE "C",
    aggregate_id      text COLLATE "C",
    aggregate_version bigint,
    correlation_id    text COLLATE "C",
    causation_id      text COLLATE "C",
    traceparent       text,
    tracestate        text,
    available_at      timestamptz,
    -- A JSON object of strings, as text so that its length is free to read.
    headers           text,
    payload           bytea NOT NULL,
    CONSTRAINT outbox_id UNIQUE (route, id)
);
ALTER SEQUENCE @schema@.outbox_position OWNED BY @schema@.outbox.position;

-- Finds an aggregate's events too. Rows without a version never collide.
CREATE UNIQUE INDEX outbox_aggregate ON @schema@.outbox
    (aggregate_id, aggregate_version, route, event_type, coalesce(aggregate_type, ''), coalesce(tenant_id, ''))
    WHERE aggregate_id IS NOT NULL;
CREATE INDEX outbox_correlation ON @schema@.outbox (correlation_id) WHERE correlation_id IS NOT NULL;

-- lz4 costs the business transaction a fraction of what the default does.
DO $$ BEGIN
    ALTER TABLE @schema@.outbox ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;

-- A route's latest checkpoint is its lease and its high-water mark. Rows are
-- appended, because an often updated row grows slow behind an old snapshot.
CREATE TABLE @schema@.outbox_checkpoint (
    route       text COLLATE "C" NOT NULL,
    n           bigint NOT NULL,
    -- Random, so that an n used again after a failover is told apart.
    token       bigint NOT NULL,
    holder      text,
    lease_until timestamptz NOT NULL,
    high_water  bigint NOT NULL,
    -- The last number given to outbox_parked.line.
    last_line   bigint NOT NULL,
    in_flight   int8multirange NOT NULL DEFAULT '{}',
    -- Why the destination is unavailable, while it is.
    outage      text,
    created_at  timestamptz NOT NULL DEFAULT clock_timestamp(),
    PRIMARY KEY (route, n)
);
CREATE INDEX outbox_checkpoint_mark ON @schema@.outbox_checkpoint (route, high_water, n);

-- Positions from first to last, both included, that are at or below the route's
-- high-water mark but not settled: uncommitted, or read and still waiting.
CREATE TABLE @schema@.outbox_gap (
    route text COLLATE "C" NOT NULL,
    first bigint NOT NULL,
    last  bigint NOT NULL,
    PRIMARY KEY (route, first)
);

-- Undelivered events that the cursor has passed. Only a route's holder writes here.
CREATE TABLE @schema@.outbox_parked (
    position           bigint PRIMARY KEY REFERENCES @schema@.outbox,
    route              text COLLATE "C" NOT NULL,
    partition_key      text COLLATE "C",
    status             text NOT NULL CHECK (status IN ('FAILED', 'DEAD', 'HELD', 'SCHEDULED')),
    -- The place in its key's line; null if it holds nothing, as when SCHEDULED.
    line               bigint,
    attempt_count      integer NOT NULL DEFAULT 0,
    next_attempt_at    timestamptz,
    last_error_code    text,
    last_error_message text,
    parked_at          timestamptz NOT NULL DEFAULT clock_timestamp(),
    updated_at         timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX outbox_parked_line ON @schema@.outbox_parked (route, partition_key, line) WHERE line IS NOT NULL;
CREATE INDEX outbox_parked_due ON @schema@.outbox_parked (route, next_attempt_at, position) WHERE next_attempt_at IS NOT NULL;

-- How an event ended, where its checkpoint cannot say: it was parked, or it was
-- settled after the high-water mark had passed it.
CREATE TABLE @schema@.outbox_outcome (
    position           bigint PRIMARY KEY,
    settled_at         timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- The operation that discarded the event; null if it was published.
    discarded_by       bigint,
    attempt_count      integer NOT NULL,
    last_error_code    text,
    last_error_message text
);

-- The record of what operators did.
CREATE TABLE @schema@.operation (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    action     text NOT NULL,
    actor      text NOT NULL,
    reason     text NOT NULL,
    detail     jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- What a route's holder has yet to carry out; it deletes each row as it does.
-- retry applies to a FAILED, DEAD or SCHEDULED event, discard to any parked one,
-- and replay to a settled one. A request that no longer applies does nothing.
CREATE TABLE @schema@.outbox_request (
    id           bigint GENERATED ALWAYS AS IDENTITY,
    route        text COLLATE "C" NOT NULL,
    position     bigint NOT NULL REFERENCES @schema@.outbox,
    action       text NOT NULL CHECK (action IN ('retry', 'discard', 'replay')),
    -- When a retry or replay is due; spread these out to limit the rate.
    due_at       timestamptz NOT NULL DEFAULT clock_timestamp(),
    operation_id bigint NOT NULL REFERENCES @schema@.operation,
    PRIMARY KEY (route, id),
    UNIQUE (position, action)
);

-- A route named here keeps its lease and carries out requests, but sends nothing.
CREATE TABLE @schema@.outbox_pause (
    route        text COLLATE "C" PRIMARY KEY,
    operation_id bigint NOT NULL REFERENCES @schema@.operation
);

-- The running relays, from which each works out its share of the routes.
CREATE TABLE @schema@.relay_instance (
    id      text PRIMARY KEY,
    routes  text[] NOT NULL,
    seen_at timestamptz NOT NULL
);

-- Each route that has events or a cursor, with its latest checkpoint. The names
-- come from stepping through an index, so the cost does not grow with the log.
CREATE VIEW @schema@.outbox_route AS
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
       EXISTS (SELECT FROM @schema@.outbox_pause p WHERE p.route = r.route) AS paused
FROM (SELECT route FROM logged UNION SELECT route FROM served) r
LEFT JOIN LATERAL (
    SELECT * FROM @schema@.outbox_checkpoint c WHERE c.route = r.route ORDER BY c.n DESC LIMIT 1
) c ON true
WHERE r.route IS NOT NULL;

-- The lifecycle of each event.
CREATE VIEW @schema@.outbox_event AS
WITH r AS MATERIALIZED (SELECT * FROM @schema@.outbox_route)
SELECT o.id, o.route, o.topic, o.event_type, o.payload, o.source, o.partition_key, o.tenant_id,
       o.aggregate_type, o.aggregate_id, o.aggregate_version, o.event_version,
       coalesce(o.headers::jsonb, '{}') AS headers, o.content_type, o.correlation_id, o.causation_id,
       o.occurred_at, coalesce(o.available_at, o.created_at) AS available_at,
       nullif(split_part(o.traceparent, '-', 2), '') AS trace_id, o.created_at, s.status,
       coalesce(p.attempt_count, d.attempt_count, (s.status = 'PUBLISHED')::integer) AS attempt_count,
       p.next_attempt_at,
       CASE WHEN s.status = 'PUBLISHING' THEN r.holder END AS locked_by,
       CASE WHEN s.status = 'PUBLISHING' THEN r.lease_until END AS locked_until,
       CASE WHEN s.status = 'PUBLISHED' THEN coalesce(d.settled_at, (
           SELECT c.created_at FROM @schema@.outbox_checkpoint c
           WHERE c.route = o.route AND c.high_water >= o.position ORDER BY c.high_water, c.n LIMIT 1
       )) END AS published_at,
       coalesce(p.last_error_code, d.last_error_code) AS last_error_code,
       coalesce(p.last_error_message, d.last_error_message) AS last_error_message,
       CASE WHEN s.status = 'HELD' THEN (
           SELECT b.id FROM @schema@.outbox b WHERE b.position = (
               SELECT h.position FROM @schema@.outbox_parked h
               WHERE h.route = p.route AND h.partition_key = p.partition_key AND h.line < p.line
               ORDER BY h.line LIMIT 1)
       ) END AS blocked_by,
       o.position
FROM r
JOIN @schema@.outbox o ON o.route = r.route
LEFT JOIN @schema@.outbox_parked p ON p.position = o.position
LEFT JOIN @schema@.outbox_outcome d ON d.position = o.position
CROSS JOIN LATERAL (SELECT CASE
    WHEN r.in_flight @> o.position THEN 'PUBLISHING'
    WHEN p.position IS NOT NULL THEN p.status
    WHEN d.discarded_by IS NOT NULL THEN 'DISCARDED'
    WHEN o.position > r.high_water OR o.position <= (
        SELECT g.last FROM @schema@.outbox_gap g
        WHERE g.route = o.route AND g.first <= o.position ORDER BY g.first DESC LIMIT 1
    ) THEN CASE WHEN o.available_at > now() THEN 'SCHEDULED' ELSE 'PENDING' END
    ELSE 'PUBLISHED'
END AS status) s;
