-- The position of a new row, whose order is checked at commit if it needs that. An
-- unordered one does not, nor does a version on its default key, which came from the
-- aggregate's row, unless it follows a row that may yet move. The planner inlines this.
CREATE OR REPLACE FUNCTION @schema@.outbox_place(key text, tenant text, aggregate text, version bigint) RETURNS bigint
LANGUAGE sql AS $$
    SELECT CASE WHEN key IS NULL OR version IS NOT NULL AND key = coalesce(tenant || ':' || aggregate, aggregate)
                     AND coalesce(current_setting('postern.order_' || to_hex(hashtext('@schema@')), true), '') = ''
                THEN @schema@.outbox_next_position()
                ELSE @schema@.outbox_note_order(@schema@.outbox_next_position(), key) END
$$;
GRANT EXECUTE ON FUNCTION @schema@.outbox_place TO PUBLIC;
