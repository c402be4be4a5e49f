-- Keeps from a cleaner of format 1, which knows of no stored policy, the rows
-- that their owner chose to keep or to archive. The triggers know that cleaner
-- by how its statement begins.
CREATE OR REPLACE FUNCTION @schema@.retention_guard() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    known_as text := TG_TABLE_NAME;
    whose text := '';
    settled timestamptz;
BEGIN
    IF TG_TABLE_NAME = 'inbox_event' THEN
        whose := OLD.consumer;
        settled := greatest(OLD.processed_at, OLD.renewed_at, OLD.event_time);
    ELSIF TG_TABLE_NAME = 'workflow_record' THEN
        known_as := 'workflow_command';
        whose := OLD.route;
        settled := coalesce(OLD.completed_at, OLD.created_at);
    ELSIF TG_TABLE_NAME = 'outbox' THEN
        whose := OLD.route;
        settled := greatest(OLD.created_at, (SELECT settled_at FROM @schema@.outbox_outcome WHERE position = OLD.position));
    END IF;
    IF EXISTS (SELECT FROM @schema@.retention_policy WHERE table_name = known_as AND owner = whose
            AND (chosen AND settled + keep > now() OR archives AND strpos(current_query(), 'json_agg(gone)') = 0)) THEN
        RETURN NULL;
    END IF;
    RETURN OLD;
END $$;
REVOKE ALL ON FUNCTION @schema@.retention_guard FROM PUBLIC;
