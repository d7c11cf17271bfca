-- Only a queue with a rate or a limit across instances has a row here.
CREATE TABLE {schema}.queue_limits (
    tokens     float8      NOT NULL, -- the starts that the rate allowed at counted_at
    counted_at timestamptz NOT NULL,
    queue      text        PRIMARY KEY,
    leases     bigint[]    NOT NULL  -- the envelopes that may be running. An index on them would tax every queue
) WITH (fillfactor = 20);
