-- Lists the transactions that may own a position given out before this call: each
-- has locked the sequence until it ends. PREPARE takes the pid off a transaction's
-- locks one at a time, so they are matched by virtual id; prepared ones all count.
CREATE OR REPLACE FUNCTION @schema@.outbox_suspects(OUT snapshot text, OUT xids bigint[])
LANGUAGE plpgsql SET jit = off AS $$
BEGIN
    PERFORM @schema@.outbox_verify(0, NULL, 0);
    -- Whoever locks the sequence after this takes a position above every gap.
    PERFORM set_config('synchronous_commit', 'off', true), @schema@.outbox_raise_floor();
    WITH locks AS MATERIALIZED (SELECT * FROM pg_locks)
    SELECT pg_current_snapshot()::text, ARRAY(
        SELECT transactionid::text::bigint FROM locks
        WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND (pid IS NULL OR virtualtransaction IN (
            SELECT virtualtransaction FROM locks
            WHERE relation = '@schema@.outbox_position'::regclass AND mode = 'RowExclusiveLock')))
    INTO snapshot, xids;
END $$;
