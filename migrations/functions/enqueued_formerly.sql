-- Whether one of the listed events is a duplicate under its route's former name. Like
-- enqueued_elsewhere, it answers only those who could learn that by inserting it.
CREATE OR REPLACE FUNCTION @schema@.enqueued_formerly(list text) RETURNS boolean
LANGUAGE plpgsql STRICT SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF pg_client_encoding() <> 'UTF8' THEN
        list := @schema@.as_utf8(list);
    END IF;
    RETURN has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), '@schema@.outbox'::regclass, 'INSERT')
        AND EXISTS (
            SELECT FROM json_to_recordset(list::json) AS r (
                route text, id text, event_type text, tenant_id text, aggregate_type text, aggregate_id text, aggregate_version bigint),
            @schema@.outbox_duplicates(r.route, r.id, r.event_type, r.tenant_id, r.aggregate_type, r.aggregate_id, r.aggregate_version));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.enqueued_formerly TO PUBLIC;
