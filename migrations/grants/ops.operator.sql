GRANT INSERT, UPDATE, DELETE ON @schema@.job_turn, @schema@.reconcile_check, @schema@.outbox_horizon TO @role@;
GRANT UPDATE, DELETE ON @schema@.idempotency_record TO @role@;
