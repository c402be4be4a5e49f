-- A history without its errors' messages.
CREATE OR REPLACE FUNCTION @schema@.history_erase(history jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT jsonb_agg(step - 'message' ORDER BY n) FROM jsonb_array_elements(history) WITH ORDINALITY s (step, n)
$$;
