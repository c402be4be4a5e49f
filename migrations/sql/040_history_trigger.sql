-- A trigger, so that a repair is in its event's history whichever release asks for it.
@lock outbox_request@

CREATE TRIGGER outbox_note_requests AFTER INSERT ON @schema@.outbox_request
    REFERENCING NEW TABLE AS requested EXECUTE FUNCTION @schema@.outbox_note_requests();
