-- Appends steps to an event's history: an array of objects, as package story describes them.
-- It stays short. A failure joins the last step if that failed too, after since, and either
-- with the same error or as the fifth in a row. Past 40 steps, one stands for those in the middle.
CREATE OR REPLACE FUNCTION @schema@.history_add(history jsonb, steps jsonb, since timestamptz DEFAULT '-infinity') RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    first_kept CONSTANT integer := 15;
    step     CONSTANT jsonb := steps -> 0;
    previous CONSTANT jsonb := history -> -1;
    alike    boolean;
BEGIN
    IF steps IS NULL THEN
        RETURN history;
    END IF;
    IF step ->> 'what' = 'failed' AND previous ->> 'what' = 'failed' AND (previous ->> 'at')::timestamptz > since THEN
        alike := (step -> 'code', step -> 'message') IS NOT DISTINCT FROM (previous -> 'code', previous -> 'message');
        IF alike OR jsonb_array_length(jsonb_path_query_array(history, '$[last - 4 to last] ? (@.what == "failed")')) = 5 THEN
            RETURN (history - -1) || (step || jsonb_build_object('at', previous -> 'at', 'until', step -> 'at',
                'count', coalesce((previous -> 'count')::bigint, 1) + 1, 'varied', NOT alike OR previous @> '{"varied": true}'));
        END IF;
    END IF;
    history := coalesce(history, '[]') || steps;
    WHILE jsonb_array_length(history) > 40 LOOP
        history := jsonb_set(history - (first_kept + 1), ARRAY[first_kept::text], jsonb_build_object(
            'what', 'omitted', 'at', history -> first_kept -> 'at', 'count',
            CASE history -> first_kept ->> 'what' WHEN 'omitted' THEN (history -> first_kept -> 'count')::bigint ELSE 1 END + 1));
    END LOOP;
    RETURN history;
END $$;
GRANT EXECUTE ON FUNCTION @schema@.history_add TO PUBLIC;
