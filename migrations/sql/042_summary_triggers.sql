-- These come before anything writes to the two tables, and fire for logical replication too.
@lock inbox_cutoff, inbox_lineage@

CREATE TRIGGER inbox_summary AFTER INSERT OR UPDATE ON @schema@.inbox_cutoff FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_keep_summary();
CREATE TRIGGER inbox_summary AFTER INSERT ON @schema@.inbox_lineage FOR EACH ROW EXECUTE FUNCTION @schema@.inbox_keep_summary();
ALTER TABLE @schema@.inbox_cutoff ENABLE ALWAYS TRIGGER inbox_summary;
ALTER TABLE @schema@.inbox_lineage ENABLE ALWAYS TRIGGER inbox_summary;
