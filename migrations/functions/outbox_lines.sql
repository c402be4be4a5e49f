-- Keys' lines as a relay of format 1 asks for them.
CREATE OR REPLACE FUNCTION @schema@.outbox_lines(name text, keys text[], most integer)
RETURNS SETOF @schema@.outbox_parked LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT * FROM @schema@.outbox_lines_from(name, keys, '{}', most);
END $$;
