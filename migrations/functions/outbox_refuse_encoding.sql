-- Stops a relay of format 1 that would send the database's own encoding as UTF-8.
CREATE OR REPLACE FUNCTION @schema@.outbox_refuse_encoding() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE feature_not_supported USING MESSAGE = format(
        'postern: this connection reads %s and would garble events; upgrade the relay, or add client_encoding=UTF8 to its URL',
        pg_client_encoding());
END $$;
