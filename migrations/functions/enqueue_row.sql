-- Stores the one row of a Go Enqueue call; false means a duplicate. This is the
-- common path, so it avoids a subtransaction where it can. Above READ COMMITTED
-- it cannot: ON CONFLICT would abort the caller over a row newer than its snapshot.
CREATE OR REPLACE FUNCTION @schema@.enqueue_row(
    text, text, text, text, text, integer, text, text, text, text, bigint, text, text, text, text, text,
    timestamptz, timestamptz, text, bytea, timestamptz DEFAULT NULL
) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    violated text;
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        $1 := @schema@.as_utf8($1); $2 := @schema@.as_utf8($2); $3 := @schema@.as_utf8($3);
        $4 := @schema@.as_utf8($4); $5 := @schema@.as_utf8($5); $7 := @schema@.as_utf8($7);
        $8 := @schema@.as_utf8($8); $9 := @schema@.as_utf8($9); $10 := @schema@.as_utf8($10);
        $12 := @schema@.as_utf8($12); $13 := @schema@.as_utf8($13); $14 := @schema@.as_utf8($14);
        $15 := @schema@.as_utf8($15); $16 := @schema@.as_utf8($16); $19 := @schema@.as_utf8($19);
    END IF;
    LOOP
        IF current_setting('transaction_isolation') = 'read committed' THEN
            INSERT INTO @schema@.outbox (@row_columns@, payload, expires_at, position)
            VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21,
                @schema@.outbox_place($7, $8, $10, $11))
            ON CONFLICT DO NOTHING;
            IF FOUND THEN
                RETURN true;
            END IF;
        ELSE
            BEGIN
                INSERT INTO @schema@.outbox (@row_columns@, payload, expires_at, position)
                VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16, $17, $18, $19, $20, $21,
                    @schema@.outbox_place($7, $8, $10, $11));
                RETURN true;
            EXCEPTION WHEN unique_violation THEN
                GET STACKED DIAGNOSTICS violated = CONSTRAINT_NAME;
            END;
        END IF;
        IF NOT @schema@.outbox_clashed(violated) THEN
            RETURN false;
        END IF;
    END LOOP;
END $$;
