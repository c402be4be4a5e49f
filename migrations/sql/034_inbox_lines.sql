-- Format 1 kept one line for a key, whatever the source. What waited only for another
-- source's message is now first in its own line, and due. This goes from line to line,
-- and reads no more than each one's head.
WITH RECURSIVE head AS (
    (SELECT id, consumer, @schema@.inbox_key(source_service, partition_key) AS key FROM @schema@.inbox_parked
     WHERE line IS NOT NULL ORDER BY key, consumer, line, aggregate_version, id LIMIT 1)
    UNION ALL
    SELECT next.* FROM head, LATERAL (
        SELECT id, consumer, @schema@.inbox_key(source_service, partition_key) AS key FROM @schema@.inbox_parked
        WHERE line IS NOT NULL AND (@schema@.inbox_key(source_service, partition_key), consumer) > (head.key, head.consumer)
        ORDER BY key, consumer, line, aggregate_version, id LIMIT 1) next)
UPDATE @schema@.inbox_parked SET next_attempt_at = now()
WHERE id = ANY (ARRAY(SELECT id FROM head)) AND status = 'HELD' AND early_since IS NULL AND next_attempt_at IS NULL;

@lock inbox_parked@

DROP INDEX @schema@.inbox_parked_line;
