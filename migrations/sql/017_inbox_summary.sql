-- Upper bounds on inbox_cutoff and inbox_lineage, which spare admission a look at them.
-- They are sequences because those cost almost nothing to read. Below 2 they are unset.

-- 2 if no consumer has a cutoff, and otherwise a Unix time that no deleted_until or tombstones_until is after.
CREATE SEQUENCE @schema@.inbox_horizon;
-- 2 if no consumer has a lineage, and otherwise 3.
CREATE SEQUENCE @schema@.inbox_any_lineage;
GRANT SELECT ON SEQUENCE @schema@.inbox_horizon, @schema@.inbox_any_lineage TO PUBLIC;
