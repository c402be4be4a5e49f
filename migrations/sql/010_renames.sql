-- The former name of each of an instance's routes, or '', if any has one. While the
-- instance lives, nobody serves those.

@lock relay_instance@

ALTER TABLE @schema@.relay_instance ADD former text[] NOT NULL DEFAULT '{}';

-- The routes whose destinations the instance could not reach.
ALTER TABLE @schema@.relay_instance ADD declined text[];
