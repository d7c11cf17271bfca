-- Times are microseconds since 1970.
CREATE TABLE IF NOT EXISTS gulo_envelopes (
    sequence     INTEGER PRIMARY KEY AUTOINCREMENT,
    queue        TEXT    NOT NULL,
    blocked      INTEGER NOT NULL, -- 1 while an earlier entry of its group remains
    due_at       INTEGER NOT NULL,
    token        INTEGER,
    leased_until INTEGER,
    attempts     INTEGER NOT NULL DEFAULT 0,
    lapses       INTEGER NOT NULL DEFAULT 0,
    name         TEXT    NOT NULL,
    handler      TEXT    NOT NULL,
    message_id   TEXT    NOT NULL,
    group_key    TEXT    NOT NULL,
    ticket       TEXT    NOT NULL,
    reason       TEXT,             -- NULL until the first retry
    error        TEXT,
    envelope     BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_envelopes_due ON gulo_envelopes (queue, blocked, due_at);
CREATE INDEX IF NOT EXISTS gulo_envelopes_leased ON gulo_envelopes (queue, leased_until) WHERE leased_until IS NOT NULL;
CREATE INDEX IF NOT EXISTS gulo_envelopes_group ON gulo_envelopes (queue, group_key) WHERE group_key <> '';
CREATE INDEX IF NOT EXISTS gulo_envelopes_ticket ON gulo_envelopes (ticket) WHERE ticket <> '';

CREATE TRIGGER IF NOT EXISTS gulo_envelopes_advance_group AFTER DELETE ON gulo_envelopes WHEN old.group_key <> ''
BEGIN
    UPDATE gulo_envelopes SET blocked = 0
    WHERE blocked AND sequence = (
        SELECT min(sequence) FROM gulo_envelopes
        WHERE queue = old.queue AND group_key = old.group_key AND group_key <> ''
    );
END;

CREATE TABLE IF NOT EXISTS gulo_dead_letters (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    died_at    INTEGER NOT NULL,
    queue      TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    handler    TEXT    NOT NULL,
    message_id TEXT    NOT NULL,
    group_key  TEXT    NOT NULL,
    ticket     TEXT    NOT NULL,
    attempts   INTEGER NOT NULL,
    reason     TEXT    NOT NULL,
    error      TEXT    NOT NULL,
    envelope   BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_dead_letters_queue ON gulo_dead_letters (queue);
CREATE INDEX IF NOT EXISTS gulo_dead_letters_alike ON gulo_dead_letters (queue, name, handler, reason, error, died_at);

CREATE TABLE IF NOT EXISTS gulo_inbox (
    inbox_key  BLOB    NOT NULL PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS gulo_inbox_sweep ON gulo_inbox (expires_at);

CREATE TABLE IF NOT EXISTS gulo_activity (
    minute  INTEGER NOT NULL,
    queue   TEXT    NOT NULL,
    handled INTEGER NOT NULL,
    retried INTEGER NOT NULL,
    dead    INTEGER NOT NULL,
    PRIMARY KEY (minute, queue)
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS gulo_manifest (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    manifest BLOB
) STRICT;
