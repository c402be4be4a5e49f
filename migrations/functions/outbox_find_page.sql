-- Finds the first positions in the given gaps and above high, whatever their routes:
-- late and fresh, each in order. It returns them with its snapshot, and with the
-- log's newest row. Its caller chooses the planner's settings.
CREATE OR REPLACE FUNCTION @schema@.outbox_find_page(
    firsts bigint[], lasts bigint[], high bigint, most integer, anchors bigint[], anchors_at timestamptz[],
    OUT snapshot text, OUT newest bigint, OUT newest_at timestamptz, OUT late bigint[], OUT fresh bigint[]
) LANGUAGE plpgsql STABLE AS $$
BEGIN
    FOR i IN 1 .. cardinality(anchors) LOOP
        PERFORM @schema@.outbox_verify(anchors[i], anchors_at[i], high);
    END LOOP;
    snapshot := pg_current_snapshot()::text;
    late := '{}';
    fresh := '{}';
    SELECT position, created_at INTO newest, newest_at FROM @schema@.outbox ORDER BY position DESC LIMIT 1;
    IF cardinality(firsts) > 0 THEN
        late := ARRAY(
            SELECT o.position FROM unnest(firsts, lasts) WITH ORDINALITY g (first, last, n), LATERAL (
                SELECT position FROM @schema@.outbox WHERE position BETWEEN g.first AND g.last ORDER BY position LIMIT most
            ) o ORDER BY g.n, o.position LIMIT most);
    END IF;
    IF newest > high THEN
        fresh := ARRAY(
            SELECT position FROM @schema@.outbox WHERE position > high ORDER BY position LIMIT most - cardinality(late));
    END IF;
    IF cardinality(late) + cardinality(fresh) > 0 THEN
        PERFORM @schema@.await_standbys();
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_find_page TO PUBLIC;
