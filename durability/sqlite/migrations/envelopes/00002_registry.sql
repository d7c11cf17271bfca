-- Times are microseconds since 1970, and spans are microseconds.
CREATE TABLE IF NOT EXISTS gulo_instances (
    id                 TEXT    NOT NULL PRIMARY KEY,
    host               TEXT    NOT NULL,
    build              TEXT    NOT NULL,
    manifest_id        TEXT    NOT NULL,
    heartbeat_interval INTEGER NOT NULL,
    started_at         INTEGER NOT NULL,
    seen_at            INTEGER NOT NULL,
    stopped            INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS gulo_instance_manifests (
    id       TEXT NOT NULL PRIMARY KEY,
    manifest BLOB NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS gulo_forgotten_handlers (
    operation    TEXT    NOT NULL PRIMARY KEY,
    forgotten_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Every write to the three tables above, but a heartbeat, raises this number.
CREATE TABLE IF NOT EXISTS gulo_registry_revision (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    revision INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS gulo_bookmarks (
    name     TEXT NOT NULL PRIMARY KEY,
    position BLOB
) STRICT, WITHOUT ROWID;

-- A write here raises the revision too, which is how instances learn of it.
CREATE TABLE IF NOT EXISTS gulo_paused_queues (queue TEXT NOT NULL PRIMARY KEY) STRICT, WITHOUT ROWID;
