-- A row is either the key that a handler's policy found in a message, or a death that was replayed.
CREATE TABLE {schema}.message_history (
    at         timestamptz NOT NULL DEFAULT statement_timestamp(),
    died_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    attempts   integer     NOT NULL DEFAULT 0,
    message_id text        NOT NULL,
    handler    text        NOT NULL,
    client_key text        NOT NULL DEFAULT '',
    reason     text        NOT NULL DEFAULT '',
    error      text        NOT NULL DEFAULT ''
);

-- A broker's message may have an id that is too long for a B-tree.
CREATE INDEX message_history_message ON {schema}.message_history (hashtext(message_id));
CREATE INDEX message_history_key ON {schema}.message_history (client_key) WHERE client_key <> '';
CREATE INDEX message_history_sweep ON {schema}.message_history (at);

-- The row with no queue says that an instance has taken on that minute.
CREATE TABLE {schema}.queue_levels (
    minute     timestamptz NOT NULL,
    ready      bigint      NOT NULL,
    oldest_age bigint      NOT NULL, -- microseconds
    queue      text        NOT NULL,
    PRIMARY KEY (minute, queue)
);

CREATE TABLE {schema}.audit (
    id       bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at       timestamptz NOT NULL DEFAULT statement_timestamp(),
    count    bigint, -- NULL until the change has ended
    operator text        NOT NULL,
    action   text        NOT NULL,
    subject  text        NOT NULL,
    error    text        NOT NULL DEFAULT ''
);

CREATE INDEX audit_sweep ON {schema}.audit (at);
