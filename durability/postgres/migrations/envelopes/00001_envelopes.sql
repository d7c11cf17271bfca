CREATE TABLE {schema}.envelopes (
    sequence   bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    visible_at timestamptz NOT NULL, -- when it is due, or with a token, the end of its first lease
    token      bigint,
    attempts   integer     NOT NULL DEFAULT 0,
    lapses     integer     NOT NULL DEFAULT 0,
    blocked    boolean     NOT NULL, -- until it is its turn in its group
    queue      text        NOT NULL,
    group_key  text        NOT NULL,
    name       text        NOT NULL,
    handler    text        NOT NULL,
    message_id text        NOT NULL,
    ticket     text        NOT NULL,
    reason     text,                 -- NULL until the first retry
    error      text,
    envelope   bytea
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 10000);

CREATE INDEX envelopes_due ON {schema}.envelopes (queue, visible_at, sequence) WHERE NOT blocked;
CREATE INDEX envelopes_group ON {schema}.envelopes (queue, group_key, blocked, sequence) WHERE group_key <> '';
CREATE INDEX envelopes_ticket ON {schema}.envelopes (ticket) WHERE ticket <> '';

-- Renewing the envelope's own row would fail the seal of a slow handler at REPEATABLE READ.
CREATE TABLE {schema}.envelope_renewals (
    sequence   bigint      NOT NULL,
    token      bigint      NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (sequence, token)
);

-- Being volatile, envelope_renewed sees a renewal that committed after the calling statement began.
CREATE FUNCTION {schema}.envelope_renewed(entry bigint, entry_token bigint) RETURNS boolean LANGUAGE plpgsql VOLATILE AS $$
BEGIN
    RETURN EXISTS (SELECT FROM {schema}.envelope_renewals WHERE sequence = entry AND token = entry_token AND expires_at > clock_timestamp());
END $$;

-- seal_envelope raises an error where a plain DELETE would change nothing, so
-- that the COMMIT can be sent along with it.
CREATE FUNCTION {schema}.seal_envelope(entry bigint, entry_token bigint) RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM {schema}.envelopes WHERE sequence = entry AND token = entry_token;
    IF NOT FOUND THEN
        RAISE 'another worker has taken over the message' USING ERRCODE = 'GU001';
    END IF;
END $$;

-- An envelope with a group is stored blocked. Whoever adds or removes one only
-- leaves a note here, so senders never wait for each other. Workers act on the notes.
CREATE TABLE {schema}.changed_groups (
    id        bigint GENERATED ALWAYS AS IDENTITY,
    queue     text NOT NULL,
    group_key text NOT NULL,
    PRIMARY KEY (queue, id)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 5000);

CREATE FUNCTION {schema}.note_changed_group() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO {schema}.changed_groups (queue, group_key) VALUES (coalesce(new.queue, old.queue), coalesce(new.group_key, old.group_key));
    RETURN NULL;
END $$;

CREATE TRIGGER group_grew AFTER INSERT ON {schema}.envelopes
FOR EACH ROW WHEN (new.group_key <> '') EXECUTE FUNCTION {schema}.note_changed_group();
CREATE TRIGGER group_shrank AFTER DELETE ON {schema}.envelopes
FOR EACH ROW WHEN (old.group_key <> '') EXECUTE FUNCTION {schema}.note_changed_group();

-- advance_groups unblocks the first envelope of each changed group that has none unblocked.
CREATE FUNCTION {schema}.advance_groups(of_queue text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    changed text;
    head record;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(of_queue, noted.source::bigint))
    FROM (SELECT tableoid AS source FROM {schema}.changed_groups WHERE queue = of_queue LIMIT 1) AS noted;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR changed IN
        WITH taken AS (
            DELETE FROM {schema}.changed_groups
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM {schema}.changed_groups WHERE queue = of_queue ORDER BY id LIMIT 2000))
            RETURNING id, group_key
        ) SELECT group_key FROM taken GROUP BY group_key ORDER BY min(id)
    LOOP
        SELECT sequence, blocked INTO head FROM {schema}.envelopes
        WHERE queue = of_queue AND group_key = changed AND group_key <> '' ORDER BY blocked, sequence LIMIT 1;
        CONTINUE WHEN NOT FOUND OR NOT head.blocked;

        PERFORM FROM {schema}.envelopes WHERE sequence = head.sequence FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE {schema}.envelopes SET blocked = false, visible_at = greatest(visible_at, statement_timestamp()) WHERE sequence = head.sequence;
        ELSE -- a transaction is canceling it, and may yet roll back
            INSERT INTO {schema}.changed_groups (queue, group_key) VALUES (of_queue, changed);
        END IF;
    END LOOP;
END $$;

CREATE TABLE {schema}.dead_letters (
    id         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    died_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    attempts   integer     NOT NULL,
    queue      text        NOT NULL,
    group_key  text        NOT NULL,
    name       text        NOT NULL,
    handler    text        NOT NULL,
    message_id text        NOT NULL,
    ticket     text        NOT NULL,
    reason     text        NOT NULL,
    error      text        NOT NULL,
    envelope   bytea
);

CREATE INDEX dead_letters_queue ON {schema}.dead_letters (queue, id);

CREATE TABLE {schema}.inbox (
    expires_at timestamptz NOT NULL,
    inbox_key  bytea       PRIMARY KEY
) WITH (autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX inbox_sweep ON {schema}.inbox (expires_at);

CREATE TABLE {schema}.activity (
    minute  timestamptz NOT NULL,
    queue   text        NOT NULL,
    handled bigint      NOT NULL,
    retried bigint      NOT NULL,
    dead    bigint      NOT NULL,
    PRIMARY KEY (minute, queue)
);

CREATE TABLE {schema}.manifest (
    id       integer PRIMARY KEY CHECK (id = 1),
    manifest bytea
);
