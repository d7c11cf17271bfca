-- Times are microseconds since 1970, and spans are microseconds.
CREATE TABLE IF NOT EXISTS gulo_claims (
    id           BLOB    NOT NULL PRIMARY KEY,
    token        INTEGER,          -- NULL once an operator has settled the claim
    state        INTEGER NOT NULL, -- 1 running, 2 replied, 3 done, 4 failed, 5 unknown
    at_most_once INTEGER NOT NULL,
    window_span  INTEGER NOT NULL,
    claimed_at   INTEGER NOT NULL,
    settled_at   INTEGER,
    expires_at   INTEGER NOT NULL, -- the end of the lease while running, then of the window
    sweep_at     INTEGER GENERATED ALWAYS AS (
        CASE
            WHEN state <> 1 THEN expires_at
            WHEN at_most_once THEN expires_at + window_span
            ELSE max(expires_at, claimed_at + window_span)
        END
    ),
    tenant       TEXT    NOT NULL,
    caller       TEXT    NOT NULL,
    operation    TEXT    NOT NULL,
    client_key   TEXT    NOT NULL,
    fingerprint  BLOB,
    reply        BLOB
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_claims_sweep ON gulo_claims (sweep_at);
