@lock idempotency_record@

CREATE TRIGGER retention_guard BEFORE DELETE ON @schema@.idempotency_record FOR EACH ROW
    WHEN (starts_with(current_query(), 'WITH args AS (SELECT ')) EXECUTE FUNCTION @schema@.retention_guard();
