-- Appends an operator's checkpoint, which keeps the route's holder and lease. It
-- raises the mark to at least the given one, and settles and reopens positions. Of
-- those that the mark newly passes, any that a late commit could fill, or has just
-- filled, stay open.
CREATE OR REPLACE FUNCTION @schema@.outbox_amend(name text, mark bigint, settled bigint[], reopened bigint[]) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    latest @schema@.outbox_checkpoint;
    old    bigint;
    known  int8multirange;
    closed bigint[];
    firsts bigint[];
    lasts  bigint[];
BEGIN
    -- A first checkpoint that changes nothing keeps the holder out while the second is worked out.
    FOR attempt IN 1 .. 1000 LOOP
        SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1;
        latest.n := coalesce(latest.n, 0) + 1;
        latest.lease_until := coalesce(latest.lease_until, now());
        latest.last_line := coalesce(latest.last_line, 0);
        old := coalesce(latest.high_water, 0);
        EXIT WHEN @schema@.outbox_write_checkpoint(name, latest.n, (random() * 9e18)::bigint, latest.holder, latest.lease_until,
            old, old, latest.last_line, '{}', latest.outage, NULL, NULL, NULL);
        IF attempt = 1000 THEN
            RAISE 'the holder of % checkpoints too often to get between; pause the route and try again', quote_literal(name);
        END IF;
    END LOOP;
    mark := greatest(mark, old);
    IF mark = old AND coalesce(cardinality(settled || reopened), 0) = 0 THEN
        RETURN;
    END IF;

    SELECT coalesce(range_agg(span), '{}') INTO known FROM (
        SELECT int8range(min(position), max(position) + 1) AS span FROM (
            SELECT position, position - row_number() OVER (ORDER BY position) AS run FROM (
                SELECT position FROM @schema@.outbox WHERE position > old AND position <= mark AND route <> name
                UNION SELECT unnest(settled)) p) runs
        GROUP BY run) spans;
    closed := ARRAY(SELECT first FROM @schema@.outbox_gap WHERE route = name);
    SELECT array_agg(lower(span)), array_agg(upper(span) - 1) INTO firsts, lasts FROM unnest((
        SELECT (range_agg(span) - known) * int8multirange(int8range(0, mark + 1)) FROM (
            SELECT int8range(first, last + 1) FROM @schema@.outbox_gap WHERE route = name
            UNION ALL SELECT int8range(old + 1, mark + 1)
            UNION ALL SELECT int8range(p, p + 1) FROM unnest(reopened) p) open (span))) span;
    IF NOT @schema@.outbox_write_checkpoint(name, latest.n + 1, (random() * 9e18)::bigint, latest.holder, latest.lease_until,
            old, mark, latest.last_line, '{}', latest.outage, closed, firsts, lasts) THEN
        RAISE 'another checkpoint of % has come between; try again', quote_literal(name);
    END IF;
END $$;
