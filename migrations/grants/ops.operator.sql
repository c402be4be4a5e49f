GRANT INSERT, UPDATE, DELETE ON @schema@.job_turn, @schema@.reconcile_check, @schema@.outbox_horizon, @schema@.retention_policy TO @role@;
GRANT UPDATE, DELETE ON @schema@.idempotency_record TO @role@;
