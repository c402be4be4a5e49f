-- Operations: what keeps reports quick, and the state of scheduled jobs.

CREATE INDEX outbox_parked_status ON @schema@.outbox_parked (status, position);
CREATE INDEX outbox_parked_error ON @schema@.outbox_parked (route, status, left(coalesce(last_error_code, ''), 255), position);
CREATE INDEX outbox_outcome_discarded ON @schema@.outbox_outcome (position) WHERE discarded_by IS NOT NULL;

-- How many events are parked, by topic, by tenant and by error code, so that a
-- report costs the same however many there are.
CREATE TABLE @schema@.outbox_tally (
    route     text COLLATE "C" NOT NULL,
    dimension text COLLATE "C" NOT NULL,
    label     text COLLATE "C" NOT NULL,
    status    text COLLATE "C" NOT NULL,
    events    bigint NOT NULL,
    PRIMARY KEY (route, dimension, label, status)
);

-- Whoever changes a route's parked rows has just appended its checkpoint, so
-- no two calls for one route run at once.
CREATE FUNCTION @schema@.tally_parked() RETURNS trigger LANGUAGE plpgsql
-- A plan made while the tables were tiny would scan all of them later.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
AS $$
DECLARE
    added   @schema@.outbox_parked[];
    removed @schema@.outbox_parked[];
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM @schema@.outbox_tally;
    END IF;
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        SELECT array_agg(r) INTO added FROM new_rows r;
    END IF;
    IF TG_OP IN ('DELETE', 'UPDATE') THEN
        SELECT array_agg(r) INTO removed FROM old_rows r;
    END IF;
    IF added IS NULL AND removed IS NULL THEN
        RETURN NULL;
    END IF;

    MERGE INTO @schema@.outbox_tally t
    USING (
        SELECT p.route, d.dimension, d.label, p.status, sum(p.sign) AS events
        FROM (SELECT position, route, status, last_error_code, 1 AS sign FROM unnest(added)
              UNION ALL
              SELECT position, route, status, last_error_code, -1 FROM unnest(removed)) p
        CROSS JOIN LATERAL (SELECT o.topic, o.tenant_id FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) o
        CROSS JOIN LATERAL (VALUES ('topic', o.topic COLLATE "C"), ('tenant', coalesce(o.tenant_id, '')),
                                   ('error', left(coalesce(p.last_error_code, ''), 255))) d (dimension, label)
        GROUP BY 1, 2, 3, 4
        HAVING sum(p.sign) <> 0
    ) c ON (t.route, t.dimension, t.label, t.status) = (c.route, c.dimension, c.label, c.status)
    WHEN MATCHED AND t.events + c.events = 0 THEN DELETE
    WHEN MATCHED THEN UPDATE SET events = t.events + c.events
    WHEN NOT MATCHED THEN INSERT VALUES (c.route, c.dimension, c.label, c.status, c.events);
    RETURN NULL;
END $$;

CREATE TRIGGER tally_insert AFTER INSERT ON @schema@.outbox_parked
    REFERENCING NEW TABLE AS new_rows EXECUTE FUNCTION @schema@.tally_parked();
CREATE TRIGGER tally_update AFTER UPDATE ON @schema@.outbox_parked
    REFERENCING OLD TABLE AS old_rows NEW TABLE AS new_rows EXECUTE FUNCTION @schema@.tally_parked();
CREATE TRIGGER tally_delete AFTER DELETE ON @schema@.outbox_parked
    REFERENCING OLD TABLE AS old_rows EXECUTE FUNCTION @schema@.tally_parked();
CREATE TRIGGER tally_truncate AFTER TRUNCATE ON @schema@.outbox_parked EXECUTE FUNCTION @schema@.tally_parked();

-- Routes that no relay is expected to serve. Any relay's retention cleans them.
CREATE TABLE @schema@.outbox_retired (
    route        text COLLATE "C" PRIMARY KEY,
    operation_id bigint NOT NULL REFERENCES @schema@.operation
);

-- Retention has deleted no event that was settled after this time.
CREATE TABLE @schema@.outbox_horizon (
    single        boolean PRIMARY KEY DEFAULT true CHECK (single),
    deleted_until timestamptz NOT NULL
);

-- Whose turn it is to run a scheduled job, and when the next turn is due.
CREATE TABLE @schema@.job_turn (
    job    text COLLATE "C" PRIMARY KEY,
    token  bigint NOT NULL,
    due_at timestamptz NOT NULL
);

-- The last run of each reconciliation check.
CREATE TABLE @schema@.reconcile_check (
    name       text COLLATE "C" PRIMARY KEY,
    checked_at timestamptz NOT NULL,
    findings   jsonb NOT NULL,
    -- Where a check that looks back found something, so that it keeps looking there.
    open_since timestamptz
);

CREATE INDEX operation_ids ON @schema@.operation USING gin ((detail -> 'filter' -> 'ids')) WITH (fastupdate = off);
CREATE INDEX inbox_parked_age ON @schema@.inbox_parked (parked_at);
