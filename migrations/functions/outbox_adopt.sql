-- Of rows that a route has just read under its former name, takes over the
-- undelivered ones, and returns those that are now its own. One that it has under
-- its own name too stays behind, where reconciliation reports it. So does a timer that
-- an open cancel or move has locked, and the route must come back for those.
CREATE OR REPLACE FUNCTION @schema@.outbox_adopt(former text, name text, positions bigint[], OUT adopted bigint[], OUT locked bigint[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    mark CONSTANT bigint := @schema@.outbox_vacate(former);
BEGIN
    SELECT array_agg(p) FILTER (WHERE free), array_agg(p) FILTER (WHERE NOT free) INTO adopted, locked FROM (
        SELECT p, (o.available_at > o.created_at) IS NOT TRUE
                  OR EXISTS (SELECT FROM @schema@.outbox WHERE position = p FOR NO KEY UPDATE SKIP LOCKED) AS free
        FROM unnest(positions) p, LATERAL (SELECT * FROM @schema@.outbox WHERE position = p OFFSET 0) o,
             @schema@.outbox_passed(former, mark, p) k
        WHERE (NOT k.passed OR EXISTS (SELECT FROM @schema@.outbox_parked WHERE position = p OFFSET 0))
          AND NOT EXISTS (SELECT FROM @schema@.outbox_duplicates(
                name, o.id, o.event_type, o.tenant_id, o.aggregate_type, o.aggregate_id, o.aggregate_version) OFFSET 0)
        OFFSET 0) undelivered;
    PERFORM @schema@.outbox_move(former, name, adopted);
    -- An earlier holder may have moved some since they were read.
    adopted := ARRAY(SELECT position FROM @schema@.outbox WHERE position = ANY (positions) AND (route = name) IS TRUE ORDER BY 1);
END $$;
