-- Whether a message must wait behind its key's line. A version passes the higher
-- ones of its own aggregate. Without a key, it waits only for a backlog of lower ones.
CREATE OR REPLACE FUNCTION @schema@.inbox_blocked(m @schema@.inbox_arrival) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    head bigint := @schema@.inbox_head(m.consumer, @schema@.inbox_key(m.source, m.key));
BEGIN
    IF m.key IS NULL THEN
        RETURN @schema@.inbox_overtakes(m.consumer, m.aggregate, m.version, 'infinity') IS TRUE;
    END IF;
    IF head IS NULL OR m.aggregate IS NULL THEN
        RETURN head IS NOT NULL;
    END IF;
    RETURN NOT EXISTS (SELECT FROM @schema@.inbox_parked WHERE id = head AND aggregate = m.aggregate AND aggregate_version > m.version);
END $$;
