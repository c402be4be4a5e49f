-- The undelivered rows under a route's former name, up to a position that the route
-- has already passed. Its holder must read them again.
CREATE OR REPLACE FUNCTION @schema@.outbox_overtaken(former text, passed bigint) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    mark CONSTANT bigint := @schema@.outbox_vacate(former);
BEGIN
    RETURN ARRAY(
        SELECT position FROM @schema@.outbox_parked WHERE route = former AND position <= passed
        UNION
        SELECT o.position FROM (
            SELECT first, last FROM @schema@.outbox_gap WHERE route = former UNION ALL SELECT mark + 1, passed
        ) g, LATERAL (
            SELECT position FROM @schema@.outbox
            WHERE position BETWEEN g.first AND least(g.last, passed) AND (route = former) IS TRUE OFFSET 0) o
        ORDER BY 1);
END $$;
