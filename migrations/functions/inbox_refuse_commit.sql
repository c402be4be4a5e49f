-- The query of a cursor WITH HOLD, which the server runs at any commit before CLOSE.
CREATE OR REPLACE FUNCTION @schema@.inbox_refuse_commit() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE invalid_transaction_termination USING MESSAGE = 'postern: a handler must not commit the transaction that it was given';
END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_refuse_commit TO PUBLIC;
