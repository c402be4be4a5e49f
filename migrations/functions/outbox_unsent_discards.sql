-- The discards that wait on a route for events that are not parked, nor about to be as
-- delayed ones are. Only the route's holder knows whether it has sent those.
CREATE OR REPLACE FUNCTION @schema@.outbox_unsent_discards(name text) RETURNS SETOF @schema@.outbox_request
LANGUAGE sql STABLE AS $$
    SELECT * FROM @schema@.outbox_request q WHERE route = name AND action = 'discard'
      AND NOT EXISTS (SELECT FROM @schema@.outbox_parked p WHERE p.position = q.position OFFSET 0)
      AND NOT EXISTS (SELECT FROM @schema@.outbox_outcome d WHERE d.position = q.position OFFSET 0)
      AND (SELECT o.available_at > o.created_at FROM @schema@.outbox o WHERE o.position = q.position) IS NOT TRUE
$$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_unsent_discards TO PUBLIC;
