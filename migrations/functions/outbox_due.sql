-- The due rows as a relay of format 1 asks for them.
CREATE OR REPLACE FUNCTION @schema@.outbox_due(name text, busy bigint[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@.outbox_due_after(name, '-infinity', 0, busy, most);
END $$;
