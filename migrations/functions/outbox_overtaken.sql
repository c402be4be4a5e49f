-- The undelivered rows under a route's former name, up to a position that the route
-- has already reached. Its holder must read them again.
CREATE OR REPLACE FUNCTION @schema@.outbox_overtaken(former text, reached bigint) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    mark CONSTANT bigint := @schema@.outbox_vacate(former);
    low  CONSTANT bigint := least(mark + 1, (SELECT min(first) FROM @schema@.outbox_gap WHERE route = former));
BEGIN
    RETURN ARRAY(
        SELECT position FROM @schema@.outbox_parked WHERE route = former AND position <= reached
        UNION
        SELECT o.position FROM @schema@.outbox o, @schema@.outbox_passed(former, mark, o.position) k
        WHERE o.position BETWEEN low AND reached AND (o.route = former) IS TRUE AND NOT k.passed
        ORDER BY 1);
END $$;
