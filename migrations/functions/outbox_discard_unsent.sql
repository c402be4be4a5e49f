-- Carries out outbox_unsent_discards if nobody holds the route. It appends a checkpoint
-- that has passed their events, so a relay that loaded the route before must do so again.
-- The positions that the mark rises over stay open.
CREATE OR REPLACE FUNCTION @schema@.outbox_discard_unsent(name text) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    latest  @schema@.outbox_checkpoint;
    old     bigint;
    asked   bigint[];
    unsent  bigint[];
    closed  bigint[];
    firsts  bigint[];
    lasts   bigint[];
    spans   int8multirange;
BEGIN
    SELECT * INTO latest FROM @schema@.outbox_checkpoint WHERE route = name ORDER BY n DESC LIMIT 1;
    old := coalesce(latest.high_water, 0);
    SELECT array_agg(position), array_agg(position ORDER BY position DESC) FILTER (WHERE NOT k.passed) INTO asked, unsent
    FROM @schema@.outbox_unsent_discards(name) q, @schema@.outbox_passed(name, old, q.position) k;
    IF asked IS NULL OR latest.lease_until > clock_timestamp() THEN
        RETURN;
    END IF;
    SELECT array_agg(first), range_agg(int8range(first, last + 1)) INTO closed, spans
    FROM @schema@.outbox_gap WHERE route = name AND first <= unsent[1] AND last >= unsent[cardinality(unsent)];
    SELECT array_agg(lower(span)), array_agg(upper(span) - 1) INTO firsts, lasts FROM unnest(
        coalesce(spans, '{}') + int8multirange(int8range(old + 1, greatest(old, unsent[1]) + 1))
        - (SELECT range_agg(int8range(p, p + 1)) FROM unnest(unsent) p)) span;
    IF @schema@.outbox_write_checkpoint(name, coalesce(latest.n, 0) + 1, (random() * 9e18)::bigint, NULL, now(),
            old, greatest(old, unsent[1]), coalesce(latest.last_line, 0), '{}', NULL, closed, firsts, lasts) THEN
        WITH gone AS (DELETE FROM @schema@.outbox_request WHERE position = ANY (asked) AND action = 'discard' RETURNING *)
        INSERT INTO @schema@.outbox_outcome (position, discarded_by, attempt_count)
        SELECT position, operation_id, 0 FROM gone WHERE position = ANY (unsent);
    END IF;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_discard_unsent TO PUBLIC;
