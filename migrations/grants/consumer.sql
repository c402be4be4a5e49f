-- The inbox.
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.inbox_event, @schema@.inbox_parked, @schema@.inbox_attempt TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.correlation_key, @schema@.hour_number TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.inbox_version, @schema@.inbox_consumer TO @role@;
GRANT SELECT, INSERT ON @schema@.inbox_conflict TO @role@;
GRANT SELECT ON @schema@.inbox_pause, @schema@.inbox_gap TO @role@;
GRANT USAGE ON SEQUENCE @schema@.inbox_line TO @role@;
GRANT USAGE ON TYPE @schema@.inbox_arrival TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_lock_id, @schema@.inbox_lock, @schema@.inbox_limit_idle, @schema@.inbox_head,
    @schema@.inbox_wake, @schema@.inbox_judge, @schema@.inbox_advance, @schema@.inbox_repeat, @schema@.inbox_admit,
    @schema@.inbox_refuse_commit, @schema@.inbox_admit_batch, @schema@.inbox_set, @schema@.inbox_park,
    @schema@.inbox_unpark, @schema@.inbox_resume, @schema@.inbox_note, @schema@.inbox_place, @schema@.inbox_blocked TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_key, @schema@.inbox_head_from, @schema@.inbox_wake_from, @schema@.inbox_tail,
    @schema@.inbox_tail_lock_id, @schema@.inbox_higher_place TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_admit_at, @schema@.inbox_admit_batch_at, @schema@.inbox_park_at, @schema@.inbox_review,
    @schema@.inbox_forgotten, @schema@.inbox_digest, @schema@.inbox_set_aside, @schema@.inbox_hold,
    @schema@.inbox_resume_batch, @schema@.inbox_runs, @schema@.inbox_overtakes, @schema@.inbox_latest TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_summarize, @schema@.inbox_safe_horizon, @schema@.inbox_knows_alias TO @role@;
GRANT SELECT ON @schema@.inbox_lineage, @schema@.inbox_seed TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_begin, @schema@.inbox_enter, @schema@.inbox_present_name TO @role@;
GRANT SELECT, INSERT ON @schema@.inbox_loss TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.inbox_bookmark TO @role@;

-- Local routes.
GRANT SELECT ON SEQUENCE @schema@.inbox_bell TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_next_unread, @schema@.inbox_take_unread, @schema@.inbox_replace_unread TO @role@;

-- Effects.
GRANT EXECUTE ON FUNCTION @schema@.inbox_turn, @schema@.inbox_claim, @schema@.inbox_conclude TO @role@;

-- Guarding a handler's transaction.
GRANT EXECUTE ON FUNCTION @schema@.guard_transaction, @schema@.inbox_unapply, @schema@.inbox_withdraw TO @role@;

-- Reports and upkeep.
-- Retention. Locking a row takes the right to update one of its columns.
GRANT SELECT, UPDATE (status), DELETE ON @schema@.idempotency_record TO @role@;
GRANT SELECT, INSERT, UPDATE ON @schema@.job_turn TO @role@;
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.retention_policy TO @role@;

-- Stalls.
GRANT SELECT, INSERT, UPDATE, DELETE ON @schema@.inbox_instance TO @role@;
GRANT EXECUTE ON FUNCTION @schema@.inbox_stall, @schema@.lane_paused TO @role@;

-- Events' histories.
GRANT EXECUTE ON FUNCTION @schema@.history_add, @schema@.history_failure TO @role@;
