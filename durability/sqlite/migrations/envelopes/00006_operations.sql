-- Times are microseconds since 1970, and spans are microseconds.

-- A row is either the key that a handler's policy found in a message, or a death that was replayed.
CREATE TABLE IF NOT EXISTS gulo_message_history (
    id         INTEGER PRIMARY KEY,
    at         INTEGER NOT NULL,
    died_at    INTEGER NOT NULL DEFAULT 0,
    attempts   INTEGER NOT NULL DEFAULT 0,
    message_id TEXT    NOT NULL,
    handler    TEXT    NOT NULL,
    client_key TEXT    NOT NULL DEFAULT '',
    reason     TEXT    NOT NULL DEFAULT '',
    error      TEXT    NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_message_history_message ON gulo_message_history (message_id);
CREATE INDEX IF NOT EXISTS gulo_message_history_key ON gulo_message_history (client_key) WHERE client_key <> '';
CREATE INDEX IF NOT EXISTS gulo_message_history_sweep ON gulo_message_history (at);

-- The row with no queue says that an instance has taken on that minute.
CREATE TABLE IF NOT EXISTS gulo_queue_levels (
    minute     INTEGER NOT NULL,
    queue      TEXT    NOT NULL,
    ready      INTEGER NOT NULL,
    oldest_age INTEGER NOT NULL,
    PRIMARY KEY (minute, queue)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS gulo_audit (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    at       INTEGER NOT NULL,
    count    INTEGER, -- NULL until the change has ended
    operator TEXT    NOT NULL,
    action   TEXT    NOT NULL,
    subject  TEXT    NOT NULL,
    error    TEXT    NOT NULL DEFAULT ''
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_audit_sweep ON gulo_audit (at);
