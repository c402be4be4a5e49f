GRANT SELECT ON @schema@.outbox_tally, @schema@.outbox_retired, @schema@.outbox_horizon, @schema@.job_turn,
    @schema@.reconcile_check, @schema@.retention_policy TO @role@;
GRANT SELECT ON SEQUENCE @schema@.outbox_position TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.outbox_verify TO @role@;
