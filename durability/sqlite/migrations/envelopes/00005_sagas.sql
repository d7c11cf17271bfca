-- Times are microseconds since 1970, and keys are 32 hexadecimal digits.
CREATE TABLE IF NOT EXISTS gulo_sagas (
    number     INTEGER PRIMARY KEY AUTOINCREMENT,
    key        TEXT    NOT NULL UNIQUE,
    status     TEXT    NOT NULL,
    created_at INTEGER NOT NULL,
    changed_at INTEGER NOT NULL,
    sweep_at   INTEGER,
    saga       TEXT    NOT NULL,
    queue      TEXT    NOT NULL,
    tenant     BLOB,
    id         BLOB,
    state      BLOB,
    record     BLOB,
    history    BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_sagas_status ON gulo_sagas (status);
CREATE INDEX IF NOT EXISTS gulo_sagas_sweep ON gulo_sagas (sweep_at) WHERE sweep_at IS NOT NULL;

-- Messages that came before their instance's start.
CREATE TABLE IF NOT EXISTS gulo_saga_parked (
    sequence   INTEGER PRIMARY KEY, -- the one that it had as an envelope
    key        TEXT    NOT NULL,
    expires_at INTEGER NOT NULL,
    queue      TEXT    NOT NULL,
    group_key  TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    handler    TEXT    NOT NULL,
    message_id TEXT    NOT NULL,
    ticket     TEXT    NOT NULL,
    envelope   BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_saga_parked_key ON gulo_saga_parked (key, expires_at);
CREATE INDEX IF NOT EXISTS gulo_saga_parked_ticket ON gulo_saga_parked (ticket) WHERE ticket <> '';

-- An instance is stuck while it has a row here.
CREATE TABLE IF NOT EXISTS gulo_saga_troubles (
    letter     INTEGER PRIMARY KEY,
    key        TEXT    NOT NULL,
    attempts   INTEGER NOT NULL,
    noted      INTEGER NOT NULL DEFAULT 0,
    discarded  INTEGER NOT NULL DEFAULT 0,
    link       TEXT    NOT NULL,
    name       TEXT    NOT NULL,
    handler    TEXT    NOT NULL,
    message_id TEXT    NOT NULL,
    reason     TEXT    NOT NULL,
    error      TEXT    NOT NULL
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_saga_troubles_key ON gulo_saga_troubles (key, noted);

-- Triggers keep the troubles, since the worker or the tool that moves a dead letter may be of a build that knows no sagas.
-- A review's envelope is an empty one: only the version of its format. A review that dies brings no other, which would die too.
CREATE TRIGGER IF NOT EXISTS gulo_saga_letter_came AFTER INSERT ON gulo_dead_letters
WHEN new.ticket GLOB 'gulo.saga:????????????????????????????????:*'
BEGIN
    INSERT INTO gulo_saga_troubles (letter, key, attempts, link, name, handler, message_id, reason, error)
    VALUES (new.id, substr(new.ticket, 11, 32), new.attempts, substr(new.ticket, 44), new.name, new.handler, new.message_id, new.reason, new.error);
    INSERT INTO gulo_envelopes (queue, group_key, name, handler, message_id, ticket, envelope, blocked, due_at)
    SELECT queue, '', 'gulo.saga.review', 'gulo.saga.review/' || saga, 'review-insert-' || new.id, 'gulo.saga:' || key || ':review', x'01', 0, new.died_at
    FROM gulo_sagas WHERE key = substr(new.ticket, 11, 32) AND substr(new.ticket, 44) <> 'review';
END;

CREATE TRIGGER IF NOT EXISTS gulo_saga_letter_went AFTER DELETE ON gulo_dead_letters
WHEN old.ticket GLOB 'gulo.saga:????????????????????????????????:*'
BEGIN
    DELETE FROM gulo_saga_troubles WHERE letter = old.id AND EXISTS (
        SELECT 1 FROM gulo_envelopes WHERE ticket = old.ticket AND ticket <> '' AND message_id = old.message_id AND +handler = old.handler
    );
    UPDATE gulo_saga_troubles SET discarded = 1 WHERE letter = old.id;
    INSERT INTO gulo_envelopes (queue, group_key, name, handler, message_id, ticket, envelope, blocked, due_at)
    SELECT queue, '', 'gulo.saga.review', 'gulo.saga.review/' || saga, 'review-delete-' || old.id, 'gulo.saga:' || key || ':review', x'01', 0, old.died_at
    FROM gulo_sagas WHERE key = substr(old.ticket, 11, 32);
END;
