-- Raises for a command whose record is gone, since COMMIT may already be on its way.
CREATE OR REPLACE FUNCTION @schema@.command_lost() RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RAISE no_data_found USING MESSAGE = 'postern: the command removed its own record';
END $$;
GRANT EXECUTE ON FUNCTION @schema@.command_lost TO PUBLIC;
