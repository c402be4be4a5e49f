-- Triggers do this work so that it needs no grant, whichever release writes or cleans.
@lock workflow_record@

ALTER TABLE @schema@.workflow_record ALTER timeline SET DEFAULT @schema@.server_timeline();

CREATE TRIGGER admit BEFORE INSERT ON @schema@.workflow_record
    FOR EACH ROW EXECUTE FUNCTION @schema@.workflow_admit();
CREATE TRIGGER remember AFTER DELETE ON @schema@.workflow_record
    FOR EACH ROW WHEN (OLD.process_instance_id IS NOT NULL) EXECUTE FUNCTION @schema@.workflow_remember();
