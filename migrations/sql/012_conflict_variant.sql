-- Messages that reuse an id with one payload may still differ in type or tenant.
-- variant numbers them.
@lock inbox_conflict@

ALTER TABLE @schema@.inbox_conflict ADD variant integer NOT NULL DEFAULT 0;
