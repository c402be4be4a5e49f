-- Whether some pauses cover an event whose lane is its topic and tenant.
CREATE OR REPLACE FUNCTION @schema@.lane_paused(topic text, tenant text, lanes text[], tenants text[]) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT (ARRAY[topic COLLATE "C", topic COLLATE "C" || '/' || tenant COLLATE "C"] && lanes COLLATE "C"
        OR tenant COLLATE "C" = ANY (tenants)) IS TRUE
$$;
