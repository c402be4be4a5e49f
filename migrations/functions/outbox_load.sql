-- Everything that a holder of format 1 starts from, in one snapshot.
CREATE OR REPLACE FUNCTION @schema@.outbox_load(
    name text, OUT n bigint, OUT token bigint, OUT holder text, OUT high_water bigint, OUT last_line bigint,
    OUT anchor bigint, OUT anchor_at timestamptz, OUT firsts bigint[], OUT lasts bigint[],
    OUT blocked text[], OUT freed text[]
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    SELECT * INTO n, token, holder, high_water, last_line, anchor, anchor_at, firsts, lasts FROM @schema@.outbox_cursor(name);
    SELECT k.blocked, k.freed INTO blocked, freed FROM @schema@.outbox_keys(name, 2147483647, '') k;
END $$;
