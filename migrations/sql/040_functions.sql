-- Every function, as it is now. Whatever an older release calls keeps its
-- signature, and needs no right beyond that release's grants.
--
-- The relay's are each one autocommit statement, so a frozen relay holds no lock.
-- The inbox's are VOLATILE and run under READ COMMITTED, so each statement after a
-- lock sees what the lock's last holder wrote. Planner settings keep a plan that
-- was made while a table was tiny from scanning all of it later.

@functions@
