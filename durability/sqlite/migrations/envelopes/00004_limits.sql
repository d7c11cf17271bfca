-- Only a queue with a rate has a row here.
CREATE TABLE IF NOT EXISTS gulo_queue_limits (
    queue      TEXT    NOT NULL PRIMARY KEY,
    tokens     REAL    NOT NULL, -- the starts that the rate allowed at counted_at
    counted_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
