-- Guards each new position, and checks a transaction's order as it commits.

@lock outbox@

ALTER TABLE @schema@.outbox ALTER position SET DEFAULT @schema@.outbox_next_position();

CREATE CONSTRAINT TRIGGER outbox_order AFTER INSERT ON @schema@.outbox DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (@schema@.outbox_note_order(NEW.position, NEW.partition_key, NEW.tenant_id, NEW.aggregate_id, NEW.aggregate_version))
    EXECUTE FUNCTION @schema@.outbox_keep_order();

CREATE CONSTRAINT TRIGGER outbox_order_last AFTER INSERT ON @schema@.outbox_order_check DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    EXECUTE FUNCTION @schema@.outbox_keep_order();
