-- In a database that is not in UTF-8, format 1 stored a pgx writer's UTF-8 as if it
-- were the database's encoding, and its relay read it back the same way. A later
-- script mends such text. Where the encoding cannot hold what was meant, only a
-- relay of format 1 can still deliver the event.
DO $$
DECLARE
    e record;
BEGIN
    IF getdatabaseencoding() IN ('UTF8', 'SQL_ASCII') THEN
        RETURN;
    END IF;
    FOR e IN
        SELECT o.position, field FROM @schema@.outbox o
        CROSS JOIN LATERAL unnest(ARRAY[o.id, o.source COLLATE "C", o.topic, o.event_type, o.content_type, o.partition_key, o.tenant_id,
            o.aggregate_type, o.aggregate_id, o.correlation_id, o.causation_id, o.tracestate, o.headers]) field
        WHERE field ~ '[^[:ascii:]]'
    LOOP
        BEGIN
            PERFORM convert_from(convert_to(e.field, getdatabaseencoding()), 'UTF8');
        EXCEPTION WHEN character_not_in_repertoire THEN
            NULL;
        WHEN untranslatable_character THEN
            IF (SELECT status FROM @schema@.outbox_event WHERE position = e.position) NOT IN ('PUBLISHED', 'DISCARDED') THEN
                RAISE 'postern: the event at position % has text that % cannot hold; deliver or discard it with the release that stored it',
                    e.position, getdatabaseencoding();
            END IF;
        END;
    END LOOP;
END $$;
