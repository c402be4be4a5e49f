-- Gives new positions, in their order, to this transaction's rows from first on of
-- each route and key that has a committed row above one of them, and returns how many.
-- The old positions become gaps. While some route's rows are under two names, routes
-- are not told apart: a needless move does no harm.
CREATE OR REPLACE FUNCTION @schema@.outbox_reorder(first bigint) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    noted  text := current_setting('postern.order_' || to_hex(hashtext('@schema@')), true);
    -- Null if outbox_note_order has not listed them all.
    own    bigint[] := CASE WHEN octet_length(noted) < 8000 AND starts_with(noted, first::text || ',')
                            THEN string_to_array(rtrim(noted, ','), ',')::bigint[] END;
    moving bigint[];
    old    bigint;
BEGIN
    noted := set_config('postern.order_' || to_hex(hashtext('@schema@')), '', true);
    IF own IS NOT NULL AND pg_sequence_last_value('@schema@.outbox_position') - first > 10000 THEN
        -- Moving them costs less than looking through all that came since.
        moving := own;
    ELSIF cardinality(own) = 1 THEN
        PERFORM FROM @schema@.outbox mine, LATERAL (
            SELECT route FROM @schema@.outbox WHERE position > first AND partition_key = mine.partition_key OFFSET 0) newer
        WHERE mine.position = first AND (newer.route = mine.route OR EXISTS (SELECT FROM @schema@.relay_instance WHERE former <> '{}'))
        LIMIT 1;
        moving := CASE WHEN FOUND THEN own END;
    ELSE
        SELECT array_agg(p ORDER BY p) INTO moving FROM (
            SELECT array_agg(position) FILTER (WHERE mine) AS positions FROM (
                SELECT position, route, partition_key, @schema@.outbox_is_own(xmin) AS mine
                FROM @schema@.outbox WHERE position >= first AND partition_key IS NOT NULL OFFSET 0) newer
            GROUP BY partition_key, CASE WHEN NOT EXISTS (SELECT FROM @schema@.relay_instance WHERE former <> '{}') THEN route END
            HAVING min(position) FILTER (WHERE mine) < max(position) FILTER (WHERE NOT mine)) overtaken, unnest(positions) p;
    END IF;
    IF moving IS NULL THEN
        RETURN 0;
    END IF;
    -- Only a sequence that has been set back is behind a row, or gives a position in use.
    LOOP
        BEGIN
            IF (SELECT max(position) FROM @schema@.outbox) > (SELECT pg_sequence_last_value('@schema@.outbox_position')) THEN
                PERFORM @schema@.outbox_raise_floor();
            END IF;
            FOREACH old IN ARRAY moving LOOP
                -- A listed position is another's if its insert clashed.
                UPDATE @schema@.outbox SET position = DEFAULT, created_at = DEFAULT WHERE position = old AND @schema@.outbox_is_own(xmin);
            END LOOP;
            RETURN cardinality(moving);
        EXCEPTION WHEN unique_violation THEN
            CONTINUE;
        END;
    END LOOP;
END $$;
