-- Whoever changes a route's parked rows has just appended its checkpoint, so
-- no two calls for one route run at once.
CREATE OR REPLACE FUNCTION @schema@.tally_parked() RETURNS trigger LANGUAGE plpgsql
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
