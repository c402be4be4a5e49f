-- Raises unless the session may do a holder's work. The functions that lend their owner's
-- rights to relays with the grants of format 1 begin with this.
CREATE OR REPLACE FUNCTION @schema@.outbox_require_holder() RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), '@schema@.outbox_parked'::regclass, 'UPDATE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'postern: this takes the grants of a relay';
    END IF;
END $$;
REVOKE ALL ON FUNCTION @schema@.outbox_require_holder FROM PUBLIC;
