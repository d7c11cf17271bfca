-- Completing a claim changes no indexed column, and the fill factor leaves room
-- for its reply, so that the update touches no index.
CREATE TABLE {schema}.claims (
    token        bigint      NOT NULL,
    claimed_at   timestamptz NOT NULL,
    expires_at   timestamptz NOT NULL, -- the end of the first lease while running, then of the window
    sweep_at     timestamptz NOT NULL, -- no later than the end of the window
    window_span  interval    NOT NULL,
    state        smallint    NOT NULL, -- 1 running, 2 replied, 3 done, 4 failed, 5 unknown
    at_most_once boolean     NOT NULL,
    slot         uuid        PRIMARY KEY, -- slot_of(id)
    id           bytea       NOT NULL,
    tenant       text        NOT NULL,
    caller       text        NOT NULL,
    operation    text        NOT NULL,
    client_key   text        NOT NULL,
    fingerprint  bytea,
    reply        bytea
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX claims_sweep ON {schema}.claims (sweep_at);

-- slot_of takes 6 bytes of the key's hash and 10 of the identity. Indexing these
-- 128 bits halves the index. Should two ids ever share them, the second is kept waiting.
CREATE FUNCTION {schema}.slot_of(id bytea) RETURNS uuid LANGUAGE sql IMMUTABLE AS $$
    SELECT encode(substr(id, 3, 16), 'hex')::uuid
$$;

-- Renewing the claim's own row would fail the seal of a slow handler at REPEATABLE READ.
CREATE TABLE {schema}.claim_renewals (
    id         bytea       NOT NULL,
    token      bigint      NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (id, token)
);

-- claim_status says what a claim has become, and when that ends or ended: 6 is
-- lapsed and 7 expired. Being volatile, it sees a renewal that committed after
-- the calling statement began.
CREATE FUNCTION {schema}.claim_status(
    claim_id bytea, claim_token bigint, stored smallint, at_most_once boolean, stored_until timestamptz, window_span interval,
    OUT state smallint, OUT until timestamptz
) LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    state := stored;
    until := stored_until;
    IF stored = 1 THEN
        until := greatest(until, (SELECT expires_at FROM {schema}.claim_renewals WHERE id = claim_id AND token = claim_token));
        IF until <= moment AND NOT at_most_once THEN
            state := 6;
            RETURN;
        ELSIF until <= moment THEN
            state := 5;
            until := until + window_span;
        END IF;
    END IF;
    IF until <= moment THEN
        state := 7;
    END IF;
END $$;

-- change_claim applies one change of any kind, and keeps its lock waits and its
-- faults from the rest of a batch. Actions are 1 claim, 2 settle, 3 release and
-- 4 renew. Verdicts are 1 applied, 2 refused and 3 busy.
CREATE FUNCTION {schema}.change_claim(
    action integer, claim_id bytea, claim_token bigint, lease interval, new_window interval, new_at_most_once boolean,
    new_tenant text, new_caller text, new_operation text, new_key text, new_fingerprint bytea, new_state smallint, new_reply bytea,
    OUT verdict integer, OUT found_state smallint, OUT found_fingerprint bytea, OUT found_reply bytea, OUT fault text
) LANGUAGE plpgsql AS $$
DECLARE
    c {schema}.claims;
    claim_slot uuid := {schema}.slot_of(claim_id);
BEGIN
    verdict := 3;
    found_state := 0;
    SELECT * INTO c FROM {schema}.claims WHERE slot = claim_slot AND id = claim_id;

    IF action = 1 THEN
        IF c.id IS NOT NULL THEN
            found_state := ({schema}.claim_status(c.id, c.token, c.state, c.at_most_once, c.expires_at, c.window_span)).state;
        END IF;
        IF found_state >= 6 THEN
            -- The lock on a running claim may be that of its owner's seal.
            found_state := (c.state = 1)::integer;
            found_fingerprint := c.fingerprint;
            SELECT * INTO c FROM {schema}.claims WHERE slot = claim_slot AND id = claim_id FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                RETURN;
            END IF;
            found_state := ({schema}.claim_status(c.id, c.token, c.state, c.at_most_once, c.expires_at, c.window_span)).state;
        END IF;

        IF found_state BETWEEN 1 AND 5 THEN
            verdict := CASE WHEN c.state = 1 AND c.token = claim_token THEN 1 ELSE 2 END;
            found_fingerprint := c.fingerprint;
            found_reply := c.reply;
        ELSIF found_state = 0 THEN
            INSERT INTO {schema}.claims VALUES (
                claim_token, clock_timestamp(), clock_timestamp() + lease, clock_timestamp() + new_window, new_window, 1,
                new_at_most_once, claim_slot, claim_id, new_tenant, new_caller, new_operation, new_key, new_fingerprint)
            ON CONFLICT DO NOTHING;
            verdict := CASE WHEN FOUND THEN 1 ELSE 3 END;
        ELSE
            UPDATE {schema}.claims
            SET token = claim_token, claimed_at = clock_timestamp(), expires_at = clock_timestamp() + lease,
                sweep_at = clock_timestamp() + new_window, window_span = new_window, state = 1, at_most_once = new_at_most_once,
                tenant = new_tenant, caller = new_caller, operation = new_operation, client_key = new_key,
                fingerprint = new_fingerprint, reply = NULL
            WHERE slot = claim_slot;
            verdict := 1;
        END IF;
        RETURN;
    END IF;

    IF c.token IS DISTINCT FROM claim_token OR c.state <> 1 THEN
        verdict := CASE WHEN action = 2 AND c.token = claim_token THEN 1 ELSE 2 END;
        RETURN;
    END IF;
    found_state := 1;
    IF action = 4 THEN
        -- This lock keeps out a takeover, and lets a seal pass.
        PERFORM FROM {schema}.claims WHERE slot = claim_slot AND token = claim_token AND state = 1 FOR KEY SHARE SKIP LOCKED;
    ELSE
        PERFORM FROM {schema}.claims WHERE slot = claim_slot AND token = claim_token AND state = 1 FOR UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    ELSIF action = 2 THEN
        UPDATE {schema}.claims SET state = new_state, reply = new_reply, expires_at = clock_timestamp() + window_span WHERE slot = claim_slot;
    ELSIF action = 3 THEN
        DELETE FROM {schema}.claims WHERE slot = claim_slot;
    ELSE
        INSERT INTO {schema}.claim_renewals VALUES (claim_id, claim_token, clock_timestamp() + lease)
        ON CONFLICT (id, token) DO UPDATE SET expires_at = excluded.expires_at;
    END IF;
    verdict := 1;
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN
        verdict := 3;
    WHEN OTHERS THEN
        fault := SQLSTATE || ': ' || SQLERRM;
END $$;

-- seal_claim raises an error where a plain UPDATE would change nothing, so that
-- the COMMIT can be sent along with it.
CREATE FUNCTION {schema}.seal_claim(claim_slot uuid, claim_token bigint, new_state smallint, new_reply bytea)
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE {schema}.claims SET state = new_state, reply = new_reply, expires_at = clock_timestamp() + window_span
    WHERE slot = claim_slot AND token = claim_token AND state = 1;
    IF NOT FOUND THEN
        RAISE 'another owner has taken over the claim' USING ERRCODE = 'GU001';
    END IF;
END $$;
