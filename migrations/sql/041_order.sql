-- Guards each new position, and checks a transaction's order as it commits.

@lock outbox, outbox_order_check@

ALTER TABLE @schema@.outbox ALTER position SET DEFAULT @schema@.outbox_next_position();

CREATE CONSTRAINT TRIGGER outbox_order AFTER INSERT OR DELETE ON @schema@.outbox_order_check
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION @schema@.outbox_keep_order();
