-- Claims timers that the caller has locked, and returns those that it could not: their
-- cancel or move committed just before the lock. None may be sent before the claim is durable.
CREATE OR REPLACE FUNCTION @schema@.outbox_claim(name text, positions bigint[]) RETURNS bigint[]
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    refused bigint[];
BEGIN
    PERFORM @schema@.outbox_require_holder(), @schema@.await_standbys();
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    WITH unchanged AS (
        SELECT p FROM unnest(positions) p
        WHERE NOT EXISTS (SELECT FROM @schema@.outbox_timer_change c WHERE c.route = name AND c.position = p OFFSET 0)
    ), claimed AS (
        INSERT INTO @schema@.outbox_timer AS t (position, claimed_at) SELECT p, now() FROM unchanged
        ON CONFLICT (position) DO UPDATE SET claimed_at = coalesce(t.claimed_at, now()) WHERE t.cancelled_at IS NULL RETURNING position
    ), noted AS (
        -- A rename by format 1 leaves a cancel's change under the old name.
        INSERT INTO @schema@.outbox_timer_change (route, position) SELECT name, * FROM (TABLE unchanged EXCEPT TABLE claimed) cancelled)
    SELECT ARRAY(SELECT unnest(positions) EXCEPT TABLE claimed) INTO refused;
    RETURN refused;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_claim TO PUBLIC;
