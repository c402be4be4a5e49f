-- Whether a route has this id for another topic, which makes a message to this one
-- a copy and no repeat. A writer may not read the outbox, so this runs as its
-- owner. It answers only those who could learn of the id by inserting it.
CREATE OR REPLACE FUNCTION @schema@.enqueued_elsewhere(p_route text, p_id text, p_topic text) RETURNS boolean
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM @schema@.outbox WHERE route = p_route AND id = p_id AND topic <> p_topic
            AND has_table_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), tableoid, 'INSERT'));
END $$;
GRANT EXECUTE ON FUNCTION @schema@.enqueued_elsewhere TO PUBLIC;
