-- Whoever changes a route's parked rows has just appended its checkpoint, so
-- no two calls for one route run at once.
CREATE OR REPLACE FUNCTION @schema@.tally_parked() RETURNS trigger LANGUAGE plpgsql
-- A plan made while the tables were tiny would scan all of them later.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
-- Many rows make few groups, which hashing finds sooner than sorting.
SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    added   @schema@.outbox_parked[];
    removed @schema@.outbox_parked[];
BEGIN
    IF TG_OP = 'TRUNCATE' THEN
        DELETE FROM @schema@.outbox_tally;
    END IF;
    -- Without the casts, each row would be converted by way of its text.
    IF TG_OP IN ('INSERT', 'UPDATE') THEN
        SELECT array_agg(r::@schema@.outbox_parked) INTO added FROM new_rows r;
    END IF;
    IF TG_OP IN ('DELETE', 'UPDATE') THEN
        SELECT array_agg(r::@schema@.outbox_parked) INTO removed FROM old_rows r;
    END IF;
    IF added IS NULL AND removed IS NULL THEN
        RETURN NULL;
    END IF;

    MERGE INTO @schema@.outbox_tally t
    USING (
        SELECT p.route, d.dimension, d.label, p.status, sum(p.events) AS events
        FROM (
            SELECT p.route, p.status, p.code, o.topic, o.tenant_id, sum(p.sign) AS events
            FROM (SELECT position, route, status COLLATE "C", last_error_code COLLATE "C" AS code, 1 AS sign FROM unnest(added)
                  UNION ALL
                  SELECT position, route, status, last_error_code, -1 FROM unnest(removed)) p
            CROSS JOIN LATERAL (SELECT o.topic COLLATE "C", o.tenant_id FROM @schema@.outbox o WHERE o.position = p.position OFFSET 0) o
            GROUP BY 1, 2, 3, 4, 5) p
        CROSS JOIN LATERAL (VALUES ('topic', p.topic), ('tenant', coalesce(p.tenant_id, '')), ('error', left(coalesce(p.code, ''), 255))) d (dimension, label)
        GROUP BY 1, 2, 3, 4
        HAVING sum(p.events) <> 0
    ) c ON (t.route, t.dimension, t.label, t.status) = (c.route, c.dimension, c.label, c.status)
    WHEN MATCHED AND t.events + c.events = 0 THEN DELETE
    WHEN MATCHED THEN UPDATE SET events = t.events + c.events
    WHEN NOT MATCHED THEN INSERT VALUES (c.route, c.dimension, c.label, c.status, c.events);
    RETURN NULL;
END $$;
