-- The highest inbox_horizon at which an event is sure not to have been forgotten.
-- The planner inlines it.
CREATE OR REPLACE FUNCTION @schema@.inbox_safe_horizon(p_time timestamptz, fixed boolean) RETURNS double precision
LANGUAGE sql STABLE AS $$ SELECT CASE WHEN fixed THEN date_part('epoch', p_time) - 1 ELSE 2 END $$;
GRANT EXECUTE ON FUNCTION @schema@.inbox_safe_horizon TO PUBLIC;
