-- Frees this transaction's locks if its client freezes or vanishes.
CREATE OR REPLACE FUNCTION @schema@.inbox_limit_idle(milliseconds text) RETURNS text
LANGUAGE sql AS $$
    SELECT CASE current_setting('idle_in_transaction_session_timeout')
        WHEN '0' THEN set_config('idle_in_transaction_session_timeout', milliseconds, true) END
$$;
