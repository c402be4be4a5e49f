CREATE OR REPLACE FUNCTION @schema@.inbox_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE 'a handler must not commit the inbox''s transaction';
END $$;
