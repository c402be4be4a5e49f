@lock inbox_conflict@

ALTER TABLE @schema@.inbox_conflict DROP CONSTRAINT inbox_conflict_pkey, ADD PRIMARY KEY USING INDEX inbox_conflict_key;
