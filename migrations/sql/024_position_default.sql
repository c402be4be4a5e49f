-- Guards the position of a row that is moved, or inserted by hand.

@lock outbox@

ALTER TABLE @schema@.outbox ALTER position SET DEFAULT @schema@.outbox_next_position();
