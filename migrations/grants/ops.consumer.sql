-- Retention. Locking a row takes the right to update one of its columns.
GRANT SELECT, UPDATE (status), DELETE ON @schema@.idempotency_record TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.job_turn TO @role@;
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.retention_policy TO @role@;
