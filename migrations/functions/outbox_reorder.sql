-- Gives new positions, in their order, to this transaction's rows from first on of
-- each route and key that has a committed row above one of them.
-- The old positions become gaps. While some route's rows are under two names, routes
-- are not told apart: a needless move does no harm.
CREATE OR REPLACE FUNCTION @schema@.outbox_reorder(first bigint, noted text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    stored text;
    listed bigint[];
    moving bigint[];
    old    bigint;
BEGIN
    WITH lists AS (DELETE FROM @schema@.outbox_order_list WHERE writer = pg_current_xact_id() RETURNING positions)
    SELECT string_agg(positions, '') INTO stored FROM lists;
    -- The list is whole unless the application has reset the setting.
    IF starts_with(noted, first::text || ',') THEN
        listed := string_to_array(rtrim(concat(stored, noted), ','), ',');
    END IF;
    -- Far behind, moving them all costs less than looking through all that came since.
    IF pg_sequence_last_value('@schema@.outbox_position') - first > 10000 + 5 * cardinality(listed) THEN
        moving := ARRAY(SELECT DISTINCT unnest(listed) ORDER BY 1);
    ELSE
        SELECT array_agg(p ORDER BY p) INTO moving FROM (
            SELECT array_agg(position) FILTER (WHERE mine) AS positions FROM (
                SELECT position, route, partition_key, @schema@.outbox_is_own(xmin, created_at) AS mine
                FROM @schema@.outbox WHERE position >= first AND partition_key IS NOT NULL OFFSET 0) newer
            GROUP BY partition_key, CASE WHEN NOT EXISTS (SELECT FROM @schema@.relay_instance WHERE former <> '{}') THEN route END
            HAVING min(position) FILTER (WHERE mine) < max(position) FILTER (WHERE NOT mine)) overtaken, unnest(positions) p;
    END IF;
    IF moving IS NULL THEN
        RETURN;
    END IF;
    -- Only a sequence that has been set back is behind a row, or gives a position in use.
    LOOP
        BEGIN
            IF (SELECT max(position) FROM @schema@.outbox) > (SELECT pg_sequence_last_value('@schema@.outbox_position')) THEN
                PERFORM @schema@.outbox_raise_floor();
            END IF;
            FOREACH old IN ARRAY moving LOOP
                -- A listed position is another's if its insert clashed, or the list is forged. A timer
                -- that has been cancelled or moved is known by its position, and needs no new one.
                UPDATE @schema@.outbox SET position = DEFAULT, created_at = DEFAULT
                WHERE position = old AND @schema@.outbox_is_own(xmin, created_at)
                  AND (available_at IS NULL OR NOT EXISTS (SELECT FROM @schema@.outbox_timer t WHERE t.position = old));
            END LOOP;
            RETURN;
        EXCEPTION WHEN unique_violation THEN
            CONTINUE;
        END;
    END LOOP;
END $$;
