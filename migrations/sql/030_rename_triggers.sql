-- Instances may run on under a former name. inbox_enter redirects their messages,
-- and these triggers the rest of what they write.
@lock inbox_consumer, inbox_conflict, inbox_cutoff@

CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.inbox_consumer FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_follow_rename();
CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.inbox_conflict FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_follow_rename();
CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.inbox_cutoff FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_follow_rename();
CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.inbox_loss FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_follow_rename();
CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.inbox_bookmark FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_follow_rename();
CREATE TRIGGER inbox_follow_rename BEFORE INSERT ON @schema@.retention_policy FOR EACH ROW
    WHEN (NEW.table_name = 'inbox_event') EXECUTE FUNCTION @schema@.inbox_follow_rename();
