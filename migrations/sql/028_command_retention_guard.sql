@lock workflow_record@

CREATE TRIGGER retention_guard BEFORE DELETE ON @schema@.workflow_record FOR EACH ROW
    WHEN (starts_with(current_query(), 'WITH args AS (SELECT ')) EXECUTE FUNCTION @schema@.retention_guard();
