-- Lists the transactions that may own a position given out before this call: each
-- has locked the sequence until it ends. PREPARE takes the pid off a transaction's
-- locks one at a time, so they are matched by virtual id. Should a lock on
-- the sequence have no match, all that are prepared in this database count.
CREATE OR REPLACE FUNCTION @schema@.outbox_suspects(OUT snapshot text, OUT xids bigint[])
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM @schema@.outbox_verify(0, NULL, 0);
    -- Whoever locks the sequence after this takes a position above every gap.
    PERFORM set_config('synchronous_commit', 'off', true), @schema@.outbox_raise_floor();
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks), owners AS (
        SELECT transactionid, virtualtransaction, pid FROM locks WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock'
    ), writers AS (
        SELECT virtualtransaction, fastpath FROM locks
        WHERE relation = '@schema@.outbox_position'::regclass AND mode = 'RowExclusiveLock'
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
    SELECT pg_current_snapshot()::text, ARRAY(
        SELECT transactionid::text::bigint FROM owners
        WHERE virtualtransaction IN (SELECT virtualtransaction FROM writers)
           OR pid IS NULL
              AND EXISTS (SELECT FROM writers WHERE NOT fastpath AND virtualtransaction NOT IN (SELECT virtualtransaction FROM owners))
              AND transactionid NOT IN (SELECT transaction FROM pg_prepared_xacts WHERE database <> current_database()))
    INTO snapshot, xids;
END $$;
