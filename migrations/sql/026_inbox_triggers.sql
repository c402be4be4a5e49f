-- These are triggers so that they hold whichever release deletes or inserts.
@lock inbox_event, inbox_conflict@

CREATE TRIGGER inbox_record_deletion AFTER DELETE ON @schema@.inbox_event
    REFERENCING OLD TABLE AS deleted EXECUTE FUNCTION @schema@.inbox_record_deletion();
CREATE TRIGGER inbox_record_truncation BEFORE TRUNCATE ON @schema@.inbox_event EXECUTE FUNCTION @schema@.inbox_record_deletion();
CREATE TRIGGER retention_guard BEFORE DELETE ON @schema@.inbox_event FOR EACH ROW
    WHEN (starts_with(current_query(), 'WITH args AS (SELECT ')) EXECUTE FUNCTION @schema@.retention_guard();
CREATE TRIGGER inbox_number_conflict BEFORE INSERT ON @schema@.inbox_conflict FOR EACH ROW
    EXECUTE FUNCTION @schema@.inbox_number_conflict();

-- Format 1 kept no record of what it deleted. Its signs are a row that has reached
-- the default period, or more deletes in the server's count than operators made.
INSERT INTO @schema@.inbox_cutoff (consumer, deleted_until)
SELECT c.consumer, coalesce(oldest.processed_at - interval '1 microsecond', c.seen_at)
FROM @schema@.inbox_consumer c LEFT JOIN LATERAL (
    SELECT e.processed_at FROM @schema@.inbox_event e
    WHERE e.consumer = c.consumer AND e.processed_at IS NOT NULL AND NOT EXISTS (
        SELECT FROM @schema@.inbox_conflict k
        WHERE (k.event_id, k.consumer, k.source_service) = (e.event_id, e.consumer, e.source_service) OFFSET 0)
    ORDER BY e.processed_at LIMIT 1) oldest ON true
WHERE oldest.processed_at < now() - interval '59 days'
   OR pg_stat_get_tuples_deleted('@schema@.inbox_event'::regclass) >
      (SELECT coalesce(sum((detail ->> 'changed')::bigint), 0) FROM @schema@.operation WHERE action = 'forget');
