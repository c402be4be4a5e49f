-- The former names of an instance's routes. While it lives, nobody serves those.

@lock relay_instance@

ALTER TABLE @schema@.relay_instance ADD former text[] NOT NULL DEFAULT '{}';
