GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.outbox_tally TO @role@;
-- Retention. Locking a row takes the right to update one of its columns.
GRANT SELECT, UPDATE (tracestate), DELETE ON @schema@.outbox TO @role@;
GRANT SELECT, DELETE ON @schema@.outbox_outcome TO @role@;
GRANT SELECT, UPDATE (status), DELETE ON @schema@.idempotency_record TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.job_turn, @schema@.outbox_horizon TO @role@;
GRANT SELECT ON @schema@.outbox_retired, @schema@.outbox_route TO @role@;
GRANT SELECT ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.retention_policy TO @role@;
