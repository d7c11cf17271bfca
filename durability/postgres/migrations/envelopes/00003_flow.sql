-- Only a queue with a rate or a limit across instances has a row here.
CREATE TABLE {schema}.queue_limits (
    tokens     float8      NOT NULL, -- the starts that the rate allowed at counted_at
    counted_at timestamptz NOT NULL,
    queue      text        PRIMARY KEY,
    leases     bigint[]    NOT NULL  -- the envelopes that may be running. An index on them would tax every queue
) WITH (fillfactor = 20);

-- An envelope that was sent with Unique or Debounce has a row here for as long as it
-- waits. The sweeper deletes the row of one that was canceled or discarded.
CREATE TABLE {schema}.merges (
    sequence   bigint      PRIMARY KEY,
    due_at     timestamptz NOT NULL,
    limit_at   timestamptz,
    keep_last  boolean     NOT NULL,
    superseded boolean     NOT NULL DEFAULT false, -- its envelope was locked when another took its place
    merge_key  bytea       NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);

CREATE INDEX merges_key ON {schema}.merges (merge_key, sequence);
CREATE INDEX merges_sweep ON {schema}.merges (due_at);

-- merge_envelope returns 1 if the envelope is to start, 2 if it is gone, and 3 if there is more to merge.
-- Its callers take turns, and each of its statements may see rows that the one before did not.
CREATE FUNCTION {schema}.merge_envelope(entry bigint, entry_token bigint) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    most_at_once constant integer := 1000;
    own      record;
    kept     bigint;
    others   bigint[];
    deadline timestamptz;
BEGIN
    PERFORM FROM {schema}.envelopes WHERE sequence = entry AND token = entry_token FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 2;
    END IF;
    SELECT * INTO own FROM {schema}.merges WHERE sequence = entry;
    IF NOT FOUND THEN
        RETURN 1;
    END IF;

    IF NOT own.superseded THEN
        IF own.keep_last THEN
            SELECT sequence INTO kept FROM {schema}.merges AS m
            WHERE merge_key = own.merge_key AND NOT superseded AND (SELECT true FROM {schema}.envelopes WHERE sequence = m.sequence)
            ORDER BY merge_key DESC, sequence DESC LIMIT 1;
        ELSE
            SELECT sequence INTO kept FROM {schema}.merges AS m
            WHERE merge_key = own.merge_key AND NOT superseded AND (SELECT true FROM {schema}.envelopes WHERE sequence = m.sequence)
                AND (sequence = entry OR limit_at IS NULL OR limit_at > greatest(due_at, clock_timestamp()))
            ORDER BY merge_key, sequence LIMIT 1;
        END IF;
        others := ARRAY(
            SELECT sequence FROM {schema}.merges
            WHERE merge_key = own.merge_key AND NOT superseded AND sequence NOT IN (entry, kept) AND (sequence < kept OR NOT own.keep_last)
            ORDER BY merge_key, sequence LIMIT most_at_once
        );
        IF own.keep_last THEN
            SELECT min((SELECT limit_at FROM {schema}.envelopes WHERE sequence = m.sequence)) INTO deadline
            FROM {schema}.merges AS m WHERE sequence = ANY (others || entry || kept);
            UPDATE {schema}.merges SET limit_at = deadline WHERE sequence = kept;
        END IF;

        DELETE FROM {schema}.envelopes
        WHERE sequence = ANY (ARRAY(SELECT sequence FROM {schema}.envelopes WHERE sequence = ANY (others) FOR UPDATE SKIP LOCKED));
        DELETE FROM {schema}.merges AS m
        WHERE sequence = ANY (others) AND (SELECT true FROM {schema}.envelopes WHERE sequence = m.sequence) IS NULL;
        UPDATE {schema}.merges SET superseded = true WHERE sequence = ANY (others);
        IF cardinality(others) = most_at_once THEN
            RETURN 3;
        END IF;

        IF kept = entry THEN
            DELETE FROM {schema}.merges WHERE sequence = entry;
            RETURN 1;
        END IF;
        IF deadline IS NOT NULL THEN
            UPDATE {schema}.envelopes SET visible_at = least(visible_at, greatest(deadline, clock_timestamp()))
            WHERE sequence = (SELECT sequence FROM {schema}.envelopes WHERE sequence = kept AND token IS NULL AND visible_at > deadline FOR UPDATE SKIP LOCKED);
            -- Past the deadline nothing may replace it, or sends that never stop would always be a step ahead.
            DELETE FROM {schema}.merges WHERE sequence = kept AND deadline <= clock_timestamp();
        END IF;
    END IF;
    DELETE FROM {schema}.merges WHERE sequence = entry;
    DELETE FROM {schema}.envelopes WHERE sequence = entry;
    RETURN 2;
END $$;
