-- Puts under a consumer's present name a row that is written under a former one.
CREATE OR REPLACE FUNCTION @schema@.inbox_follow_rename() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF TG_TABLE_NAME = 'retention_policy' THEN
        NEW.owner := coalesce((SELECT successor FROM @schema@.inbox_lineage WHERE consumer = NEW.owner), NEW.owner);
    ELSE
        NEW.consumer := coalesce((SELECT successor FROM @schema@.inbox_lineage WHERE consumer = NEW.consumer), NEW.consumer);
    END IF;
    RETURN NEW;
END $$;
REVOKE ALL ON FUNCTION @schema@.inbox_follow_rename FROM PUBLIC;
