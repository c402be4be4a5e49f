-- Lets a Go Enqueue call be refused before a trigger aborts its transaction. It
-- returns the least n among the listed rows that a trigger would refuse.
CREATE OR REPLACE FUNCTION @schema@.cdc_first_refused(list text) RETURNS integer LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        list := @schema@.as_utf8(list);
    END IF;
    RETURN (SELECT min(r.n) FROM @schema@.outbox_cdc c
            JOIN json_to_recordset(list::json) AS r (n integer, route text, plain boolean, size integer) ON r.route = c.route
            WHERE NOT r.plain OR r.size > c.max_payload);
END $$;
