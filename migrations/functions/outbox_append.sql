-- Appends a checkpoint with its changes, if the route's latest is the caller's
-- (previous, previous_token) and nobody else holds the lease. A lease of zero releases it.
CREATE OR REPLACE FUNCTION @schema@.outbox_append(
    name text, previous bigint, previous_token bigint, new_token bigint, instance text, lease interval,
    mark bigint, lines bigint, flying int8multirange, trouble text, anchor bigint, anchor_at timestamptz,
    closed bigint[], firsts bigint[], lasts bigint[], parks json, delivered bigint[], late bigint[],
    obey boolean, busy bigint[], INOUT thinned bigint, OUT freed text[], OUT more boolean, OUT contended boolean
) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET work_mem = '32MB' AS $$
DECLARE
    latest  @schema@.outbox_checkpoint;
    expires timestamptz := clock_timestamp() + lease;
    written boolean := false;
BEGIN
    PERFORM @schema@.outbox_verify(anchor, anchor_at, mark);
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1;
    -- Under a former name the holder may record its progress, but not stay.
    IF EXISTS (SELECT FROM @schema@.relay_instance WHERE name = ANY (former) AND seen_at > now() - interval '5 s') THEN
        IF (latest.holder = instance AND latest.lease_until > clock_timestamp()) IS NOT TRUE THEN
            RAISE SQLSTATE 'PO004' USING MESSAGE = 'another relay serves the route under a new name';
        END IF;
        expires := least(expires, latest.lease_until);
    END IF;
    IF coalesce(latest.n, 0) = previous AND coalesce(latest.token, 0) = previous_token
            AND (coalesce(latest.holder, instance) = instance OR latest.lease_until <= clock_timestamp()) THEN
        written := @schema@.outbox_write_checkpoint(name, previous + 1, new_token, CASE WHEN lease > '0' THEN instance END, expires,
            coalesce(latest.high_water, 0), mark, lines, flying, nullif(trouble, ''), closed, firsts, lasts);
    END IF;
    IF NOT written THEN
        RAISE SQLSTATE 'PO004' USING MESSAGE = 'another relay has the lease';
    END IF;

    IF parks IS NOT NULL THEN
        PERFORM @schema@.outbox_park(name, coalesce(latest.high_water, 0), mark, parks);
    END IF;
    IF cardinality(delivered) > 0 THEN
        WITH gone AS (DELETE FROM @schema@.outbox_parked WHERE position = ANY (delivered) RETURNING *)
        INSERT INTO @schema@.outbox_outcome (position, attempt_count, last_error_code)
        SELECT position, attempt_count + 1, last_error_code FROM gone
        ON CONFLICT (position) DO UPDATE SET
            settled_at = excluded.settled_at, discarded_by = NULL, attempt_count = excluded.attempt_count,
            last_error_code = excluded.last_error_code, last_error_message = NULL;
    END IF;
    IF cardinality(late) > 0 THEN
        INSERT INTO @schema@.outbox_outcome (position, attempt_count) SELECT unnest(late), 1 ON CONFLICT DO NOTHING;
    END IF;

    IF obey THEN
        SELECT * INTO freed, more FROM @schema@.outbox_obey(name, mark, busy);
        contended := EXISTS (SELECT FROM @schema@.outbox_request WHERE position = ANY (busy) AND action = 'discard')
            OR NOT more AND EXISTS (SELECT FROM @schema@.outbox_unsent_discards(name));
        IF contended AND lease = '0' THEN
            PERFORM @schema@.outbox_discard_unsent(name);
        END IF;
    END IF;
    -- Only a relay of format 1 thins here.
    IF thinned IS NOT NULL THEN
        thinned := @schema@.outbox_thin(name, thinned, previous + 1);
    END IF;
END $$;
