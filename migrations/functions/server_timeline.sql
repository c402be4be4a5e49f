-- Names the server's timeline, which a promotion or a recovery changes and a
-- restart does not. It is null on a hosted server that hides its WAL.
CREATE OR REPLACE FUNCTION @schema@.server_timeline()
RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN left(pg_walfile_name(pg_current_wal_lsn()), 8);
EXCEPTION WHEN feature_not_supported OR object_not_in_prerequisite_state OR insufficient_privilege OR undefined_function THEN
    RETURN NULL;
END $$;
-- A column's default calls it, for writers of every release.
GRANT EXECUTE ON FUNCTION @schema@.server_timeline TO PUBLIC;
