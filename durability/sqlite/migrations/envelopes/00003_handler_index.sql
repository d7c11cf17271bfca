-- With this, a fetch for some handlers does not read the entries of the others.
CREATE INDEX IF NOT EXISTS gulo_envelopes_handler ON gulo_envelopes (queue, handler, due_at) WHERE blocked = 0;
