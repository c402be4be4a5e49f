-- Drops the repeat of a command whose record has been deleted. For a row from
-- replace_command, it moves a discarded command out of the way, and hands on what
-- is known of its calls, since one of them may have reached the engine.
CREATE OR REPLACE FUNCTION @schema@.workflow_admit()
RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    former @schema@.workflow_record;
BEGIN
    IF EXISTS (SELECT FROM @schema@.workflow_done
               WHERE hash = @schema@.command_hash(NEW.command_type, NEW.tenant_id, NEW.business_key, NEW.dedup_key)) THEN
        RETURN NULL;
    END IF;
    IF NEW.first_id IS DISTINCT FROM NEW.id THEN
        RETURN NEW;
    END IF;

    SELECT * INTO former FROM @schema@.workflow_record
    WHERE business_key = NEW.business_key AND coalesce(tenant_id, '') = coalesce(NEW.tenant_id, '')
      AND command_type = NEW.command_type AND dedup_key = NEW.dedup_key;
    IF NOT FOUND THEN
        RETURN NEW;
    END IF;
    -- A discard counts from its request, which waits while no relay runs.
    IF former.completed_at IS NOT NULL
       OR NOT EXISTS (SELECT FROM @schema@.workflow_command WHERE id = former.id AND status = 'DISCARDED')
          AND NOT EXISTS (SELECT FROM @schema@.outbox o JOIN @schema@.outbox_request q USING (position)
                          WHERE o.route = former.route AND o.id = former.id AND q.action = 'discard') THEN
        RETURN NULL;
    END IF;

    UPDATE @schema@.workflow_record SET replaced_by = NEW.id, dedup_key = dedup_key || ' replaced by ' || NEW.id,
        recheck_until = NULL
    WHERE id = former.id AND replaced_by IS NULL AND completed_at IS NULL
    RETURNING coalesce(first_id, id), attempt_count, marked_attempt, unmarked, call_deadline, server_started_at, timeline
    INTO NEW.first_id, NEW.attempt_count, NEW.marked_attempt, NEW.unmarked, NEW.call_deadline, NEW.server_started_at, NEW.timeline;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END $$;
-- Whoever may execute it could put it on a table of their own.
REVOKE EXECUTE ON FUNCTION @schema@.workflow_admit FROM PUBLIC;
