-- A heartbeat changes no indexed column, and the fill factor leaves it room on the page.
CREATE TABLE {schema}.instances (
    started_at         timestamptz NOT NULL,
    seen_at            timestamptz NOT NULL,
    heartbeat_interval bigint      NOT NULL, -- microseconds
    stopped            boolean     NOT NULL,
    id                 text        PRIMARY KEY,
    host               text        NOT NULL,
    build              text        NOT NULL,
    manifest_id        text        NOT NULL
) WITH (fillfactor = 50);

CREATE TABLE {schema}.instance_manifests (
    id       text  PRIMARY KEY,
    manifest bytea NOT NULL
);

CREATE TABLE {schema}.forgotten_handlers (
    forgotten_at timestamptz NOT NULL,
    operation    text        PRIMARY KEY
);

-- Every write to the three tables above, but a heartbeat, first raises this number.
-- Its row lock puts those writes in order.
CREATE TABLE {schema}.registry_revision (
    revision bigint  NOT NULL,
    id       integer PRIMARY KEY CHECK (id = 1)
);

CREATE TABLE {schema}.bookmarks (
    name     text  PRIMARY KEY,
    position bytea
) WITH (fillfactor = 50);

-- A write here raises the revision too, which is how instances learn of it.
CREATE TABLE {schema}.paused_queues (queue text PRIMARY KEY);
