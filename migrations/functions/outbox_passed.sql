-- Whether a route's cursor has passed a position: it is at or below the given mark, and
-- in no gap. Its event is then settled, unless it is parked. This returns a table so
-- that the planner inlines it.
CREATE OR REPLACE FUNCTION @schema@.outbox_passed(cursor_route text, cursor_mark bigint, asked bigint) RETURNS TABLE (passed boolean)
LANGUAGE sql STABLE AS $$
    SELECT asked <= cursor_mark AND asked > coalesce((
        SELECT g.last FROM @schema@.outbox_gap g
        WHERE g.route = cursor_route AND g.first <= asked ORDER BY g.first DESC LIMIT 1), 0) AS passed
$$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_passed TO PUBLIC;
