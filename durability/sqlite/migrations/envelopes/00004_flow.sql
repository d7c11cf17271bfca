-- Only a queue with a rate has a row here.
CREATE TABLE IF NOT EXISTS gulo_queue_limits (
    queue      TEXT    NOT NULL PRIMARY KEY,
    tokens     REAL    NOT NULL, -- the starts that the rate allowed at counted_at
    counted_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- An envelope that was sent with Unique or Debounce has a row here for as long as it
-- waits. The sweeper deletes the row of one that was canceled or discarded.
CREATE TABLE IF NOT EXISTS gulo_merges (
    sequence  INTEGER PRIMARY KEY,
    merge_key BLOB    NOT NULL,
    keep_last INTEGER NOT NULL,
    due_at    INTEGER NOT NULL,
    limit_at  INTEGER
) STRICT;

CREATE INDEX IF NOT EXISTS gulo_merges_key ON gulo_merges (merge_key);
CREATE INDEX IF NOT EXISTS gulo_merges_sweep ON gulo_merges (due_at);
