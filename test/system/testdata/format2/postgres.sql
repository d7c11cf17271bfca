
SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA gulo;

CREATE FUNCTION gulo.advance_groups(of_queue text) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    changed text;
    head record;
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(of_queue, noted.source::bigint))
    FROM (SELECT tableoid AS source FROM "gulo".changed_groups WHERE queue = of_queue LIMIT 1) AS noted;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    FOR changed IN
        WITH taken AS (
            DELETE FROM "gulo".changed_groups
            WHERE ctid = ANY (ARRAY(SELECT ctid FROM "gulo".changed_groups WHERE queue = of_queue ORDER BY id LIMIT 2000))
            RETURNING id, group_key
        ) SELECT group_key FROM taken GROUP BY group_key ORDER BY min(id)
    LOOP
        SELECT sequence, blocked INTO head FROM "gulo".envelopes
        WHERE queue = of_queue AND group_key = changed AND group_key <> '' ORDER BY blocked, sequence LIMIT 1;
        CONTINUE WHEN NOT FOUND OR NOT head.blocked;

        PERFORM FROM "gulo".envelopes WHERE sequence = head.sequence FOR UPDATE SKIP LOCKED;
        IF FOUND THEN
            UPDATE "gulo".envelopes SET blocked = false, visible_at = greatest(visible_at, statement_timestamp()) WHERE sequence = head.sequence;
        ELSE -- a transaction is canceling it, and may yet roll back
            INSERT INTO "gulo".changed_groups (queue, group_key) VALUES (of_queue, changed);
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION gulo.change_claim(action integer, claim_id bytea, claim_token bigint, lease interval, new_window interval, new_at_most_once boolean, new_tenant text, new_caller text, new_operation text, new_key text, new_fingerprint bytea, new_state smallint, new_reply bytea, OUT verdict integer, OUT found_state smallint, OUT found_fingerprint bytea, OUT found_reply bytea, OUT fault text) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    c "gulo".claims;
    claim_slot uuid := "gulo".slot_of(claim_id);
BEGIN
    verdict := 3;
    found_state := 0;
    SELECT * INTO c FROM "gulo".claims WHERE slot = claim_slot AND id = claim_id;

    IF action = 1 THEN
        IF c.id IS NOT NULL THEN
            found_state := ("gulo".claim_status(c.id, c.token, c.state, c.at_most_once, c.expires_at, c.window_span)).state;
        END IF;
        IF found_state >= 6 THEN
            -- The lock on a running claim may be that of its owner's seal.
            found_state := (c.state = 1)::integer;
            found_fingerprint := c.fingerprint;
            SELECT * INTO c FROM "gulo".claims WHERE slot = claim_slot AND id = claim_id FOR UPDATE SKIP LOCKED;
            IF NOT FOUND THEN
                RETURN;
            END IF;
            found_state := ("gulo".claim_status(c.id, c.token, c.state, c.at_most_once, c.expires_at, c.window_span)).state;
        END IF;

        IF found_state BETWEEN 1 AND 5 THEN
            verdict := CASE WHEN c.state = 1 AND c.token = claim_token THEN 1 ELSE 2 END;
            found_fingerprint := c.fingerprint;
            found_reply := c.reply;
        ELSIF found_state = 0 THEN
            INSERT INTO "gulo".claims VALUES (
                claim_token, clock_timestamp(), clock_timestamp() + lease, clock_timestamp() + new_window, new_window, 1,
                new_at_most_once, claim_slot, claim_id, new_tenant, new_caller, new_operation, new_key, new_fingerprint)
            ON CONFLICT DO NOTHING;
            verdict := CASE WHEN FOUND THEN 1 ELSE 3 END;
        ELSE
            UPDATE "gulo".claims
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
        PERFORM FROM "gulo".claims WHERE slot = claim_slot AND token = claim_token AND state = 1 FOR KEY SHARE SKIP LOCKED;
    ELSE
        PERFORM FROM "gulo".claims WHERE slot = claim_slot AND token = claim_token AND state = 1 FOR UPDATE SKIP LOCKED;
    END IF;
    IF NOT FOUND THEN
        RETURN;
    ELSIF action = 2 THEN
        UPDATE "gulo".claims SET state = new_state, reply = new_reply, expires_at = clock_timestamp() + window_span WHERE slot = claim_slot;
    ELSIF action = 3 THEN
        DELETE FROM "gulo".claims WHERE slot = claim_slot;
    ELSE
        INSERT INTO "gulo".claim_renewals VALUES (claim_id, claim_token, clock_timestamp() + lease)
        ON CONFLICT (id, token) DO UPDATE SET expires_at = excluded.expires_at;
    END IF;
    verdict := 1;
EXCEPTION
    WHEN lock_not_available OR deadlock_detected THEN
        verdict := 3;
    WHEN OTHERS THEN
        fault := SQLSTATE || ': ' || SQLERRM;
END $$;

CREATE FUNCTION gulo.claim_status(claim_id bytea, claim_token bigint, stored smallint, at_most_once boolean, stored_until timestamp with time zone, window_span interval, OUT state smallint, OUT until timestamp with time zone) RETURNS record
    LANGUAGE plpgsql
    AS $$
DECLARE
    moment timestamptz := clock_timestamp();
BEGIN
    state := stored;
    until := stored_until;
    IF stored = 1 THEN
        until := greatest(until, (SELECT expires_at FROM "gulo".claim_renewals WHERE id = claim_id AND token = claim_token));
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

CREATE FUNCTION gulo.envelope_leased(entry bigint, entry_token bigint) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM "gulo".envelopes
        WHERE sequence = entry AND token = entry_token AND (visible_at > clock_timestamp() OR "gulo".envelope_renewed(entry, entry_token))
    );
END $$;

CREATE FUNCTION gulo.envelope_renewed(entry bigint, entry_token bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM "gulo".envelope_renewals WHERE sequence = entry AND token = entry_token AND expires_at > clock_timestamp());
END $$;

CREATE FUNCTION gulo.merge_envelope(entry bigint, entry_token bigint) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    most_at_once constant integer := 1000;
    own      record;
    kept     bigint;
    others   bigint[];
    deadline timestamptz;
BEGIN
    PERFORM FROM "gulo".envelopes WHERE sequence = entry AND token = entry_token FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 2;
    END IF;
    SELECT * INTO own FROM "gulo".merges WHERE sequence = entry;
    IF NOT FOUND THEN
        RETURN 1;
    END IF;

    IF NOT own.superseded THEN
        IF own.keep_last THEN
            SELECT sequence INTO kept FROM "gulo".merges AS m
            WHERE merge_key = own.merge_key AND NOT superseded AND (SELECT true FROM "gulo".envelopes WHERE sequence = m.sequence)
            ORDER BY merge_key DESC, sequence DESC LIMIT 1;
        ELSE
            SELECT sequence INTO kept FROM "gulo".merges AS m
            WHERE merge_key = own.merge_key AND NOT superseded AND (SELECT true FROM "gulo".envelopes WHERE sequence = m.sequence)
                AND (sequence = entry OR limit_at IS NULL OR limit_at > greatest(due_at, clock_timestamp()))
            ORDER BY merge_key, sequence LIMIT 1;
        END IF;
        others := ARRAY(
            SELECT sequence FROM "gulo".merges
            WHERE merge_key = own.merge_key AND NOT superseded AND sequence NOT IN (entry, kept) AND (sequence < kept OR NOT own.keep_last)
            ORDER BY merge_key, sequence LIMIT most_at_once
        );
        IF own.keep_last THEN
            SELECT min((SELECT limit_at FROM "gulo".envelopes WHERE sequence = m.sequence)) INTO deadline
            FROM "gulo".merges AS m WHERE sequence = ANY (others || entry || kept);
            UPDATE "gulo".merges SET limit_at = deadline WHERE sequence = kept;
        END IF;

        DELETE FROM "gulo".envelopes
        WHERE sequence = ANY (ARRAY(SELECT sequence FROM "gulo".envelopes WHERE sequence = ANY (others) FOR UPDATE SKIP LOCKED));
        DELETE FROM "gulo".merges AS m
        WHERE sequence = ANY (others) AND (SELECT true FROM "gulo".envelopes WHERE sequence = m.sequence) IS NULL;
        UPDATE "gulo".merges SET superseded = true WHERE sequence = ANY (others);
        IF cardinality(others) = most_at_once THEN
            RETURN 3;
        END IF;

        IF kept = entry THEN
            DELETE FROM "gulo".merges WHERE sequence = entry;
            RETURN 1;
        END IF;
        IF deadline IS NOT NULL THEN
            UPDATE "gulo".envelopes SET visible_at = least(visible_at, greatest(deadline, clock_timestamp()))
            WHERE sequence = (SELECT sequence FROM "gulo".envelopes WHERE sequence = kept AND token IS NULL AND visible_at > deadline FOR UPDATE SKIP LOCKED);
            -- Past the deadline nothing may replace it, or sends that never stop would always be a step ahead.
            DELETE FROM "gulo".merges WHERE sequence = kept AND deadline <= clock_timestamp();
        END IF;
    END IF;
    DELETE FROM "gulo".merges WHERE sequence = entry;
    DELETE FROM "gulo".envelopes WHERE sequence = entry;
    RETURN 2;
END $$;

CREATE FUNCTION gulo.note_changed_group() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "gulo".changed_groups (queue, group_key) VALUES (coalesce(new.queue, old.queue), coalesce(new.group_key, old.group_key));
    RETURN NULL;
END $$;

CREATE FUNCTION gulo.note_saga_letter() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
DECLARE
    instance constant uuid := split_part(coalesce(new.ticket, old.ticket), ':', 2);
    of_link  constant text := split_part(coalesce(new.ticket, old.ticket), ':', 3);
BEGIN
    IF tg_op = 'INSERT' THEN
        INSERT INTO "gulo".saga_troubles (letter, key, attempts, link, name, handler, message_id, reason, error)
        VALUES (new.id, instance, new.attempts, of_link, new.name, new.handler, new.message_id, new.reason, new.error);
        IF of_link = 'review' THEN
            RETURN NULL; -- another would die too
        END IF;
    ELSIF EXISTS (SELECT FROM "gulo".envelopes WHERE ticket = old.ticket AND ticket <> '' AND message_id = old.message_id AND handler = old.handler) THEN
        DELETE FROM "gulo".saga_troubles WHERE letter = old.id;
    ELSE
        UPDATE "gulo".saga_troubles SET discarded = true WHERE letter = old.id;
    END IF;
    -- The envelope is an empty one: only the version of its format.
    INSERT INTO "gulo".envelopes (queue, group_key, name, handler, message_id, ticket, envelope, blocked, visible_at)
    SELECT queue, '', 'gulo.saga.review', 'gulo.saga.review/' || saga, concat('review-', lower(tg_op), '-', coalesce(new.id, old.id)),
        concat('gulo.saga:', replace(instance::text, '-', ''), ':review'), decode('01', 'hex'), false, statement_timestamp()
    FROM "gulo".sagas WHERE key = instance;
    RETURN NULL;
END $$;

CREATE FUNCTION gulo.seal_claim(claim_slot uuid, claim_token bigint, new_state smallint, new_reply bytea) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    UPDATE "gulo".claims SET state = new_state, reply = new_reply, expires_at = clock_timestamp() + window_span
    WHERE slot = claim_slot AND token = claim_token AND state = 1;
    IF NOT FOUND THEN
        RAISE 'another owner has taken over the claim' USING ERRCODE = 'GU001';
    END IF;
END $$;

CREATE FUNCTION gulo.seal_envelope(entry bigint, entry_token bigint) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    AS $$
BEGIN
    DELETE FROM "gulo".envelopes WHERE sequence = entry AND token = entry_token;
    IF NOT FOUND THEN
        RAISE 'another worker has taken over the message' USING ERRCODE = 'GU001';
    END IF;
END $$;

CREATE FUNCTION gulo.slot_of(id bytea) RETURNS uuid
    LANGUAGE sql IMMUTABLE
    AS $$
    SELECT encode(substr(id, 3, 16), 'hex')::uuid
$$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE gulo.activity (
    minute timestamp with time zone NOT NULL,
    queue text NOT NULL,
    handled bigint NOT NULL,
    retried bigint NOT NULL,
    dead bigint NOT NULL
);

CREATE TABLE gulo.audit (
    id bigint NOT NULL,
    at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    count bigint,
    operator text NOT NULL,
    action text NOT NULL,
    subject text NOT NULL,
    error text DEFAULT ''::text NOT NULL
);

ALTER TABLE gulo.audit ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gulo.audit_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.bookmarks (
    name text NOT NULL,
    "position" bytea
)
WITH (fillfactor='50');

CREATE TABLE gulo.changed_groups (
    id bigint NOT NULL,
    queue text NOT NULL,
    group_key text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000');

ALTER TABLE gulo.changed_groups ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gulo.changed_groups_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.claim_renewals (
    id bytea NOT NULL,
    token bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE gulo.claims (
    token bigint NOT NULL,
    claimed_at timestamp with time zone NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    sweep_at timestamp with time zone NOT NULL,
    window_span interval NOT NULL,
    state smallint NOT NULL,
    at_most_once boolean NOT NULL,
    slot uuid NOT NULL,
    id bytea NOT NULL,
    tenant text NOT NULL,
    caller text NOT NULL,
    operation text NOT NULL,
    client_key text NOT NULL,
    fingerprint bytea,
    reply bytea
)
WITH (fillfactor='50', autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE gulo.claims_migrations (
    version integer NOT NULL,
    oldest_format integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

CREATE TABLE gulo.claims_version (
    id integer NOT NULL,
    version_id bigint NOT NULL,
    is_applied boolean NOT NULL,
    tstamp timestamp without time zone DEFAULT now() NOT NULL
);

ALTER TABLE gulo.claims_version ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME gulo.claims_version_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.dead_letters (
    id bigint NOT NULL,
    died_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    attempts integer NOT NULL,
    queue text NOT NULL,
    group_key text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    message_id text NOT NULL,
    ticket text NOT NULL,
    reason text NOT NULL,
    error text NOT NULL,
    envelope bytea
);

ALTER TABLE gulo.dead_letters ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gulo.dead_letters_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.envelope_renewals (
    sequence bigint NOT NULL,
    token bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL
);

CREATE TABLE gulo.envelopes (
    sequence bigint NOT NULL,
    visible_at timestamp with time zone NOT NULL,
    token bigint,
    attempts integer DEFAULT 0 NOT NULL,
    lapses integer DEFAULT 0 NOT NULL,
    blocked boolean NOT NULL,
    queue text NOT NULL,
    group_key text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    message_id text NOT NULL,
    ticket text NOT NULL,
    reason text,
    error text,
    envelope bytea
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='10000');

CREATE TABLE gulo.envelopes_migrations (
    version integer NOT NULL,
    oldest_format integer NOT NULL,
    applied_at timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE gulo.envelopes ALTER COLUMN sequence ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gulo.envelopes_sequence_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.envelopes_version (
    id integer NOT NULL,
    version_id bigint NOT NULL,
    is_applied boolean NOT NULL,
    tstamp timestamp without time zone DEFAULT now() NOT NULL
);

ALTER TABLE gulo.envelopes_version ALTER COLUMN id ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME gulo.envelopes_version_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE gulo.forgotten_handlers (
    forgotten_at timestamp with time zone NOT NULL,
    operation text NOT NULL
);

CREATE TABLE gulo.inbox (
    expires_at timestamp with time zone NOT NULL,
    inbox_key bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE gulo.instance_manifests (
    id text NOT NULL,
    manifest bytea NOT NULL
);

CREATE TABLE gulo.instances (
    started_at timestamp with time zone NOT NULL,
    seen_at timestamp with time zone NOT NULL,
    heartbeat_interval bigint NOT NULL,
    stopped boolean NOT NULL,
    id text NOT NULL,
    host text NOT NULL,
    build text NOT NULL,
    manifest_id text NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE gulo.manifest (
    id integer NOT NULL,
    manifest bytea,
    CONSTRAINT manifest_id_check CHECK ((id = 1))
);

CREATE TABLE gulo.merges (
    sequence bigint NOT NULL,
    due_at timestamp with time zone NOT NULL,
    limit_at timestamp with time zone,
    keep_last boolean NOT NULL,
    superseded boolean DEFAULT false NOT NULL,
    merge_key bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='5000');

CREATE TABLE gulo.message_history (
    at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    died_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    attempts integer DEFAULT 0 NOT NULL,
    message_id text NOT NULL,
    handler text NOT NULL,
    client_key text DEFAULT ''::text NOT NULL,
    reason text DEFAULT ''::text NOT NULL,
    error text DEFAULT ''::text NOT NULL
);

CREATE TABLE gulo.paused_queues (
    queue text NOT NULL
);

CREATE TABLE gulo.queue_levels (
    minute timestamp with time zone NOT NULL,
    ready bigint NOT NULL,
    oldest_age bigint NOT NULL,
    queue text NOT NULL
);

CREATE TABLE gulo.queue_limits (
    tokens double precision NOT NULL,
    counted_at timestamp with time zone NOT NULL,
    queue text NOT NULL,
    leases bigint[] NOT NULL
)
WITH (fillfactor='20');

CREATE TABLE gulo.registry_revision (
    revision bigint NOT NULL,
    id integer NOT NULL,
    CONSTRAINT registry_revision_id_check CHECK ((id = 1))
);

CREATE TABLE gulo.saga_parked (
    key uuid NOT NULL,
    sequence bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    queue text NOT NULL,
    group_key text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    message_id text NOT NULL,
    ticket text NOT NULL,
    envelope bytea
);

CREATE TABLE gulo.saga_troubles (
    letter bigint NOT NULL,
    key uuid NOT NULL,
    attempts integer NOT NULL,
    noted boolean DEFAULT false NOT NULL,
    discarded boolean DEFAULT false NOT NULL,
    link text NOT NULL,
    name text NOT NULL,
    handler text NOT NULL,
    message_id text NOT NULL,
    reason text NOT NULL,
    error text NOT NULL
);

CREATE TABLE gulo.sagas (
    key uuid NOT NULL,
    number bigint NOT NULL,
    created_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    changed_at timestamp with time zone DEFAULT statement_timestamp() NOT NULL,
    sweep_at timestamp with time zone,
    turn bigint,
    turn_sequence bigint,
    turn_token bigint,
    status text NOT NULL,
    saga text NOT NULL,
    queue text NOT NULL,
    tenant bytea NOT NULL,
    id bytea NOT NULL,
    state bytea,
    record bytea,
    history bytea DEFAULT '\x'::bytea NOT NULL
)
WITH (fillfactor='70', autovacuum_vacuum_scale_factor='0.05');

ALTER TABLE gulo.sagas ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME gulo.sagas_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

INSERT INTO gulo.activity VALUES ('2026-12-31 07:58:00+00', 'default', 20, 3, 7);
INSERT INTO gulo.activity VALUES ('2026-12-31 07:58:00+00', 'mail', 2, 1, 0);
INSERT INTO gulo.activity VALUES ('2026-12-31 07:58:00+00', 'metered', 1, 0, 0);

INSERT INTO gulo.audit OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-31 07:58:35.427822+00', 1, 'ops', 'forget', 'handler orders.placed/legacy', '');
INSERT INTO gulo.audit OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-31 07:58:35.87413+00', 1, 'ops', 'pause', 'queue paused', '');
INSERT INTO gulo.audit OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-31 07:58:39.577166+00', 3, 'ops', 'erase', 'every caller of tenant "gone"', '');
INSERT INTO gulo.audit OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-31 07:58:39.931898+00', 1, 'ops', 'replay', 'all dead letters', '');
INSERT INTO gulo.audit OVERRIDING SYSTEM VALUE VALUES (5, '2026-12-31 07:58:44.017163+00', 1, 'ops', 'discard', 'dead letters: ids 4', '');

INSERT INTO gulo.bookmarks VALUES ('nats:JOBS/workers', '\x7b2273747265616d5f63726561746564223a22323032362d31322d33315430373a35383a33332e3837393431333634325a222c22666c6f6f72223a312c226174223a22323032362d31322d33315430373a35383a33342e3435343530393230315a222c2266696c74657273223a5b226a6f62732e6e6577222c226a6f62732e72756e225d2c226e616d6573223a5b7b227375626a656374223a226a6f62732e72756e222c226e616d65223a226a6f62732e72756e227d2c7b227375626a656374223a226a6f62732e6e6577222c226e616d65223a226a6f62732e72756e227d5d7d');

INSERT INTO gulo.claims VALUES (90064509377024759, '2026-12-31 07:58:38.92379+00', '2126-12-07 07:58:38.982663+00', '2126-12-07 07:58:38.92379+00', '876000:00:00', 2, false, '036bed67-44bc-039d-0295-ae2a094d3a35', '\xc9d0036bed6744bc039d0295ae2a094d3a354a5fcf58ba414aaee9e46304781f1d4826233e8562a0', 'acme', 'ann', 'POST /transfers', 'sealed', NULL, '\x01c9010073656e7420c3a9');
INSERT INTO gulo.claims VALUES (7461823094836629121, '2026-12-31 07:58:38.993116+00', '2126-12-07 07:58:39.033515+00', '2126-12-07 07:58:38.993116+00', '876000:00:00', 3, false, '226cda0f-02c2-d09d-e952-89b0b8e52602', '\x27f5226cda0f02c2d09de95289b0b8e52602500eb532b0cc5c9d41f17f20d5ec94c689139725204b', 'acme', 'ann', 'POST /transfers', 'sealed-failed', NULL, NULL);
INSERT INTO gulo.claims VALUES (568040902377505557, '2026-12-31 07:58:39.063112+00', '2126-12-07 07:58:39.076177+00', '2126-12-07 07:58:39.063112+00', '876000:00:00', 3, false, '5a76eae6-d8c1-0d11-327d-5fc5a5b39614', '\x7d4e5a76eae6d8c10d11327d5fc5a5b396149a73d695afb6177d753264f7be31b3ff21686fe615d4', '', 'provider', 'POST /webhook', 'evt_1', NULL, NULL);
INSERT INTO gulo.claims VALUES (497414299762171584, '2026-12-31 07:58:39.122097+00', '2126-12-07 07:58:39.150185+00', '2126-12-07 07:58:39.122097+00', '876000:00:00', 2, false, '4bc21c84-1476-ebf6-e5a4-6b15b5de1ce7', '\x3c304bc21c841476ebf6e5a46b15b5de1ce7a6b31610c23d695ca384d6a61088de533d30f949aba3', 'acme', 'ann', 'payments.pay', 'invoice-42', '\xdf52e3dbe2b582f2a2838ee3b3156799ae49514fd935bc67b72522b3226aa666', '\x227061696420343222');
INSERT INTO gulo.claims VALUES (3487034571561224900, '2026-12-31 07:58:39.158124+00', '2126-12-07 07:58:39.170689+00', '2126-12-07 07:58:39.158124+00', '876000:00:00', 3, false, 'fb612aac-31ec-309b-dc21-36aaee817e23', '\x1dd9fb612aac31ec309bdc2136aaee817e23b9a1ecc9f66db8223ecab98270cb1a794e3f10dcf0b4', 'gone', 'ann', 'payments.pay', 'erased', '\x9c580fd8b52457f58c06424e86ca350098c35766af5b09fa72a4f2fdc26a86fa', NULL);
INSERT INTO gulo.claims VALUES (8312379576816455187, '2026-12-31 07:58:39.184915+00', '2126-12-07 07:58:39.20093+00', '2126-12-07 07:58:39.184915+00', '876000:00:00', 4, false, '101ed259-1972-ec41-5ae6-51fc924b6009', '\x7bf6101ed2591972ec415ae651fc924b60090ea12be224e01ab6c3b83db00d4e1222a3d6fc25c8df', 'gone', 'ann', 'payments.pay', 'erased-error', '\x9c580fd8b52457f58c06424e86ca350098c35766af5b09fa72a4f2fdc26a86fa', '\x7b22636f6465223a392c22726561736f6e223a22455241534544222c2274657874223a227468652072657175657374206661696c65642061667465722069742068616420616e206566666563742c20616e6420697473206572726f7220686173206265656e20657261736564227d');
INSERT INTO gulo.claims VALUES (357156244846204327, '2026-12-31 07:59:30.947856+00', '2126-12-07 07:59:30.959404+00', '2126-12-07 07:59:30.947856+00', '876000:00:00', 3, false, '7b26805d-801b-65a0-9801-f6625333d61d', '\xe08e7b26805d801b65a09801f6625333d61d20a6ea4db76cf9cc1de34fb0f83ad74f382d4f3200bb', 'acme', 'ann', 'POST /transfers', 'sealed-died', NULL, '\x67756c6f3a7365616c65643a000663e9678b095e');

INSERT INTO gulo.claims_version VALUES (1, 0, true, '2026-12-31 07:58:33.502665');
INSERT INTO gulo.claims_version VALUES (2, 1, true, '2026-12-31 07:58:33.502665');

INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (2, '2026-12-31 07:58:40.372316+00', 1, 'default', '', 'shop.charge', 'shop.charge', '01a2cb1b-b29e-7efb-8a34-0539907c6030', '', 'PERMANENT_FAILURE', 'refused é', '\x010a2430316132636231622d623239652d376566622d386133342d303533393930376336303330120b73686f702e6368617267651a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623239652d376566622d386133342d303533393930376336303330a2010f7b226964223a22636172642d37227db2011e323032362d31322d33315430373a35383a33392e3737343938363132345a');
INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (3, '2026-12-31 07:58:40.438224+00', 1, 'default', '', 'shop.notify', 'shop.notify', '01a2cb1b-b503-78a8-a2a4-6421d2058243', '', 'PERMANENT_FAILURE', 'refused é', '\x010a2430316132636231622d623530332d373861382d613261342d363432316432303538323433120b73686f702e6e6f746966791a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623530332d373861382d613261342d363432316432303538323433a2010c7b226964223a22616e6e227db2011e323032362d31322d33315430373a35383a34302e3338373537323632355a');
INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (5, '2026-12-31 07:58:40.66348+00', 1, 'default', '', 'stock.reserve', 'stock.reserve', '01a2cb1b-b5c9-7c73-b3c6-41aa9c4dc47a', 'gulo.saga:9c05ce79edd842c578a2340e773fe98b:command', 'PERMANENT_FAILURE', 'refused é', '\x010a2430316132636231622d623563392d376337332d623363362d343161613963346463343761120d73746f636b2e726573657276651a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623532372d373462362d383163332d613533303062633738333735422430316132636231622d623532372d373462362d383163332d613533303062633738333735a2010e7b226964223a22737475636b227db2011e323032362d31322d33315430373a35383a34302e3538353832303434325a');
INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (6, '2026-12-31 07:58:40.66348+00', 1, 'default', '', 'orders.ship', 'orders.ship', '01a2cb1b-b5ef-7043-9644-32017c2967c7', 'gulo.saga:5932b2bbd5580c49dafd67b9c1ab279f:command', 'PERMANENT_FAILURE', 'refused é', '\x010a2430316132636231622d623565662d373034332d393634342d333230313763323936376337120b6f72646572732e736869701a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623533652d376139322d396335372d643462613466363432343330422430316132636231622d623533652d376139322d396335372d643462613466363432343330a201117b226964223a2274616b656f766572227db2011e323032362d31322d33315430373a35383a34302e3632333032333334365a');
INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (7, '2026-12-31 07:58:40.827885+00', 1, 'default', '', 'stock.release', 'stock.release', '01a2cb1b-b5f0-7e54-85a4-0bc63d79b088', 'gulo.saga:5ecc086e4b4e08be748b640f1b5f8e41:command', 'PERMANENT_FAILURE', 'refused é', '\x010a2430316132636231622d623566302d376535342d383561342d306263363364373962303838120d73746f636b2e72656c656173651a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623536622d376537352d386139312d643236646239393836623536422430316132636231622d623536622d376537352d386139312d643236646239393836623536a201127b226964223a22756e646f696e672f32227db2011e323032362d31322d33315430373a35383a34302e3632343934323834365a');

INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (7, '2026-12-31 07:58:39.618731+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b200-7a78-8ac5-4eaabcccd66e', '', NULL, NULL, '\x010a2430316132636231622d623230302d376137382d386163352d346561616263636364363665120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623230302d376137382d386163352d346561616263636364363665a2010e7b226964223a22706c61696e227db2011e323032362d31322d33315430373a35383a33392e3631363639313636365a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (8, '2026-12-31 07:58:39.660587+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b205-7a07-b3fa-26ae8c36193c', '', NULL, NULL, '\x010a2430316132636231622d623230352d376130372d623366612d323661653863333631393363120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623230352d376130372d623366612d323661653863333631393363a201187b226964223a226465626f756e636564206669727374227daa010c0a67756c6f2d6d6572676531b2011e323032362d31322d33315430373a35383a33392e3632313636323832365a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (9, '2026-12-31 07:58:39.680215+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b23e-7807-a585-e87aeec8afe0', '', NULL, NULL, '\x010a2430316132636231622d623233652d373830372d613538352d653837616565633861666530120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623233652d373830372d613538352d653837616565633861666530a201157b226964223a22756e69717565206669727374227daa010c0a67756c6f2d6d6572676531b2011e323032362d31322d33315430373a35383a33392e3637383533303136375a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (10, '2026-12-31 07:58:39.707857+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b246-7c87-802c-c22ee694d6c5', '', NULL, NULL, '\x010a2430316132636231622d623234362d376338372d383032632d633232656536393464366335120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623234362d376338372d383032632d633232656536393464366335a201177b226964223a226465626f756e636564206c617374227daa010c0a67756c6f2d6d6572676531b2011e323032362d31322d33315430373a35383a33392e3638363832343938325a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (11, '2026-12-31 07:58:39.714816+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b260-729b-9f89-81be88a1dfc6', '', NULL, NULL, '\x010a2430316132636231622d623236302d373239622d396638392d383162653838613164666336120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623236302d373239622d396638392d383162653838613164666336a201147b226964223a22756e69717565206c617374227daa010c0a67756c6f2d6d6572676531b2011e323032362d31322d33315430373a35383a33392e3731323137343937395a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (12, '2026-12-31 07:58:39.732201+00', NULL, 0, 0, false, 'paused', '', 'shop.reindex', 'shop.reindex', '01a2cb1b-b272-7579-bdce-d8237629479c', '', NULL, NULL, '\x010a2430316132636231622d623237322d373537392d626463652d643832333736323934373963120c73686f702e7265696e6465781a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623237322d373537392d626463652d643832333736323934373963a201117b226964223a227265706c61636564227daa010c0a67756c6f2d6d6572676531b2011e323032362d31322d33315430373a35383a33392e3733303336323933325a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (14, '2026-12-31 07:58:39.772062+00', NULL, 0, 0, false, 'metered', '', 'shop.meter', 'shop.meter', '01a2cb1b-b29b-7677-acdd-70d13dd77c94', '', NULL, NULL, '\x010a2430316132636231622d623239622d373637372d616364642d373064313364643737633934120a73686f702e6d657465721a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623239622d373637372d616364642d373064313364643737633934a2010f7b226964223a227365636f6e64227db2011e323032362d31322d33315430373a35383a33392e3737313432383738325a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (15, '2126-12-07 07:58:39.786477+00', NULL, 1, 0, false, 'mail', '', 'shop.mail', 'shop.mail', '01a2cb1b-b29c-7df6-9f0f-7c84bf989dea', '', 'BUSY', 'busy é', '\x010a2430316132636231622d623239632d376466362d396630662d376338346266393839646561120973686f702e6d61696c1a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623239632d376466362d396630662d376338346266393839646561a201107b226964223a2272657472696564227db2011e323032362d31322d33315430373a35383a33392e3737323931393037355a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (22, '2126-12-07 07:58:40.510845+00', NULL, 1, 0, false, 'default', '', 'shop.notify', 'shop.notify#dead', '01a2cb1b-b503-78a8-a2a4-6421d2058243', '', 'BUSY', 'busy é', '\x010a2430316132636231622d623530332d373861382d613261342d363432316432303538323433120b73686f702e6e6f746966791a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623530332d373861382d613261342d363432316432303538323433a2010c7b226964223a22616e6e227daa015c0c67756c6f2d6661696c7572657b2274657874223a227265667573656420c3a9222c22636f646564223a7b22636f6465223a392c22726561736f6e223a2252454655534544222c2274657874223a227265667573656420c3a9227d7db2011e323032362d31322d33315430373a35383a34302e3338373537323632355a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (27, '2126-12-07 07:58:40.55432+00', NULL, 0, 0, false, 'default', '', 'gulo.saga.review', 'gulo.saga.review/checkout', '01a2cb1b-b569-75eb-883f-c8f4817ea5d9', 'gulo.saga:f408830b6c13c48575fb91f9463b842d:review', NULL, NULL, '\x010a2430316132636231622d623536392d373565622d383833662d633866343831376561356439121067756c6f2e736167612e726576696577b2011e323032362d31322d33315430373a35383a34302e3438393339323532365a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (38, '2126-12-07 07:58:40.690444+00', NULL, 0, 0, false, 'default', '', 'orders.overdue', 'orders.overdue/checkout#timer', '01a2cb1b-b5b5-707e-8749-aed5ac2f472d', 'gulo.saga:c071cf5fd8406bf92b07b2b24f3908b1:timer', NULL, NULL, '\x010a2430316132636231622d623562352d373037652d383734392d616564356163326634373264120e6f72646572732e6f7665726475651a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623531652d373265392d396365612d303030623637366339656135422430316132636231622d623531652d373265392d396365612d303030623637366339656135a201107b226964223a2272756e6e696e67227db2011e323032362d31322d33315430373a35383a34302e3536353033353538325a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (37, '2126-12-07 07:58:40.794174+00', NULL, 1, 0, false, 'default', '', 'stock.reserve', 'stock.reserve', '01a2cb1b-b5b2-7855-a4c1-cb6c46bec1e3', 'gulo.saga:c071cf5fd8406bf92b07b2b24f3908b1:command', 'BUSY', 'busy é', '\x010a2430316132636231622d623562322d373835352d613463312d636236633436626563316533120d73746f636b2e726573657276651a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623531652d373265392d396365612d303030623637366339656135422430316132636231622d623531652d373265392d396365612d303030623637366339656135a201107b226964223a2272756e6e696e67227db2011e323032362d31322d33315430373a35383a34302e3536323535313538345a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (42, '2126-12-07 07:58:40.926704+00', NULL, 1, 0, false, 'default', '', 'orders.ship', 'orders.ship/checkout#takeover', '01a2cb1b-b5ef-7043-9644-32017c2967c7', 'gulo.saga:5932b2bbd5580c49dafd67b9c1ab279f:takeover', 'BUSY', 'busy é', '\x010a2430316132636231622d623565662d373034332d393634342d333230313763323936376337120b6f72646572732e736869701a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623533652d376139322d396335372d643462613466363432343330422430316132636231622d623533652d376139322d396335372d643462613466363432343330a201117b226964223a2274616b656f766572227daa01121067756c6f2d736167612d6c657474657236b2011e323032362d31322d33315430373a35383a34302e3632333032333334365a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (44, '2026-12-31 07:59:35.933322+00', 7460317546807252290, 0, 0, false, 'mail', '', 'shop.mail', 'shop.mail', '01a2cb1c-7a64-7409-b080-21abbb5e074f', '', NULL, NULL, '\x010a2430316132636231632d376136342d373430392d623038302d323161626262356530373466120973686f702e6d61696c1a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231632d376136342d373430392d623038302d323161626262356530373466a201147b226964223a22696e746572727570746564227db2011e323032362d31322d33315430373a35393a33302e3931363236383333395a');

INSERT INTO gulo.envelopes_migrations VALUES (2, 1, '2026-12-31 07:58:33.158516+00');
INSERT INTO gulo.envelopes_migrations VALUES (3, 1, '2026-12-31 07:58:33.158516+00');
INSERT INTO gulo.envelopes_migrations VALUES (4, 1, '2026-12-31 07:58:33.158516+00');
INSERT INTO gulo.envelopes_migrations VALUES (5, 1, '2026-12-31 07:58:33.158516+00');

INSERT INTO gulo.envelopes_version VALUES (1, 0, true, '2026-12-31 07:58:33.158516');
INSERT INTO gulo.envelopes_version VALUES (2, 1, true, '2026-12-31 07:58:33.158516');

INSERT INTO gulo.forgotten_handlers VALUES ('2026-12-31 07:58:35.459567+00', 'orders.placed/legacy');

INSERT INTO gulo.inbox VALUES ('2126-12-07 07:58:34.079608+00', '\xf98ea95cf7fbfb41696bd472b7647d61182affe9b9f87923d316e3ff8671f0f3');
INSERT INTO gulo.inbox VALUES ('2126-12-07 07:58:34.095534+00', '\x40c50101539e7f6aeae56bebf075d50a5d71641a8a2c94262f07c6834a478420');
INSERT INTO gulo.inbox VALUES ('2126-12-07 07:58:34.154161+00', '\x8493dd991fd647b54b3f2aca10dfc0be5405e137d6a05789aa43c1bf8f13635b');
INSERT INTO gulo.inbox VALUES ('2126-12-07 07:58:35.747423+00', '\x40b15726fc59cce296f07614627e5f67e9adcec11ae79dd8c320768f1a91692e');

INSERT INTO gulo.instance_manifests VALUES ('445d7f9a6a8b95d37e061e0141949966', '\x7b226f7065726174696f6e73223a5b7b226b696e64223a226e617473222c226e616d65223a224a4f42532f776f726b657273222c2268616e646c6572223a226a6f62732e72756e222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a227261626269746d71222c226e616d65223a22666f726d617432222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226a6f62732e72756e222c226d657373616765223a226a6f62732e72756e222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a226b61666b61222c226e616d65223a226a6f62732f776f726b657273222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e706c616365642f6c6567616379222c226d657373616765223a226f72646572732e706c61636564222c2273756273637269626572223a226c6567616379222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d5d2c22717565756573223a5b7b226e616d65223a2264656661756c74222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130307d5d2c227363686564756c6573223a5b5d7d');
INSERT INTO gulo.instance_manifests VALUES ('6b2ac54ecefeabb779e03effbd9e24e6', '\x7b226f7065726174696f6e73223a5b7b226b696e64223a2268747470222c226e616d65223a22504f5354202f7472616e7366657273222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2265786163746c792d6f6e63652d7768656e2d7365616c6564227d2c7b226b696e64223a2268747470222c226e616d65223a22504f5354202f776562686f6f6b222c2268616e646c6572223a2273686f702e6d61696c222c22706f6c696379223a7b226b696e64223a2264656475706c696361746564222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2265786163746c792d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2267756c6f2e736167612e7265766965772f636865636b6f7574222c226d657373616765223a2267756c6f2e736167612e726576696577222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e6f7665726475652f636865636b6f75742374696d6572222c226d657373616765223a226f72646572732e6f766572647565222c2273756273637269626572223a22636865636b6f75742374696d6572222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e706169642f636865636b6f7574222c226d657373616765223a226f72646572732e70616964222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227175657565223a2264656661756c74222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e706c616365642f636865636b6f7574222c226d657373616765223a226f72646572732e706c61636564222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227175657565223a2264656661756c74222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e73686970222c226d657373616765223a226f72646572732e73686970222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e736869702f636865636b6f75742374616b656f766572222c226d657373616765223a226f72646572732e73686970222c2273756273637269626572223a22636865636b6f75742374616b656f766572222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a227061796d656e74732e706179222c226d657373616765223a227061796d656e74732e706179222c227175657565223a2264656661756c74222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073222c2272656a6563745f6368616e6765645f7061796c6f6164223a747275652c226163726f73735f63616c6c657273223a747275657d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e636861726765222c226d657373616765223a2273686f702e636861726765222c227175657565223a2264656661756c74222c22706f6c696379223a7b226b696e64223a2264656475706c696361746564222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6d61696c222c226d657373616765223a2273686f702e6d61696c222c227175657565223a226d61696c222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6d65746572222c226d657373616765223a2273686f702e6d65746572222c227175657565223a226d657465726564222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6e6f74696679222c226d657373616765223a2273686f702e6e6f74696679222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6e6f746966792364656164222c226d657373616765223a2273686f702e6e6f74696679222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e7265696e646578222c226d657373616765223a2273686f702e7265696e646578222c227175657565223a22706175736564222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273746f636b2e72656c65617365222c226d657373616765223a2273746f636b2e72656c65617365222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273746f636b2e72657365727665222c226d657373616765223a2273746f636b2e72657365727665222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d5d2c22717565756573223a5b7b226e616d65223a2264656661756c74222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130307d2c7b226e616d65223a226d61696c222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130302c22676c6f62616c5f636f6e63757272656e6379223a317d2c7b226e616d65223a226d657465726564222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130302c2272617465223a7b22636f756e74223a312c22706572223a2238373630303068306d3073227d7d2c7b226e616d65223a22706175736564222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130307d5d2c227363686564756c6573223a5b7b226e616d65223a226a7562696c6565222c2263726f6e223a224065766572792037303030303068222c2274696d655f7a6f6e65223a22555443222c226d657373616765223a2273686f702e6d61696c227d5d7d');

INSERT INTO gulo.instances VALUES ('2026-12-31 07:58:33.708603+00', '2026-12-31 07:58:34.52784+00', 5000000, true, 'xup52xxxvnywdlge', 'shop-1', 'v1', '445d7f9a6a8b95d37e061e0141949966');
INSERT INTO gulo.instances VALUES ('2026-12-31 07:58:35.707544+00', '2026-12-31 07:59:30.833368+00', 5000000, false, 'ythr63sbuo5unh63', 'shop-1', 'v2', '6b2ac54ecefeabb779e03effbd9e24e6');

INSERT INTO gulo.manifest VALUES (1, '\x7b226f7065726174696f6e73223a5b7b226b696e64223a2268747470222c226e616d65223a22504f5354202f7472616e7366657273222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2265786163746c792d6f6e63652d7768656e2d7365616c6564227d2c7b226b696e64223a2268747470222c226e616d65223a22504f5354202f776562686f6f6b222c2268616e646c6572223a2273686f702e6d61696c222c22706f6c696379223a7b226b696e64223a2264656475706c696361746564222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2265786163746c792d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2267756c6f2e736167612e7265766965772f636865636b6f7574222c226d657373616765223a2267756c6f2e736167612e726576696577222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e6f7665726475652f636865636b6f75742374696d6572222c226d657373616765223a226f72646572732e6f766572647565222c2273756273637269626572223a22636865636b6f75742374696d6572222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e706169642f636865636b6f7574222c226d657373616765223a226f72646572732e70616964222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227175657565223a2264656661756c74222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e706c616365642f636865636b6f7574222c226d657373616765223a226f72646572732e706c61636564222c2273756273637269626572223a22636865636b6f7574222c2273616761223a22636865636b6f7574222c227175657565223a2264656661756c74222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e73686970222c226d657373616765223a226f72646572732e73686970222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a226f72646572732e736869702f636865636b6f75742374616b656f766572222c226d657373616765223a226f72646572732e73686970222c2273756273637269626572223a22636865636b6f75742374616b656f766572222c2273616761223a22636865636b6f7574222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a227061796d656e74732e706179222c226d657373616765223a227061796d656e74732e706179222c227175657565223a2264656661756c74222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073222c2272656a6563745f6368616e6765645f7061796c6f6164223a747275652c226163726f73735f63616c6c657273223a747275657d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e636861726765222c226d657373616765223a2273686f702e636861726765222c227175657565223a2264656661756c74222c22706f6c696379223a7b226b696e64223a2264656475706c696361746564222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6d61696c222c226d657373616765223a2273686f702e6d61696c222c227175657565223a226d61696c222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6d65746572222c226d657373616765223a2273686f702e6d65746572222c227175657565223a226d657465726564222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6e6f74696679222c226d657373616765223a2273686f702e6e6f74696679222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e6e6f746966792364656164222c226d657373616765223a2273686f702e6e6f74696679222c227472616e73616374696f6e616c223a747275652c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273686f702e7265696e646578222c226d657373616765223a2273686f702e7265696e646578222c227175657565223a22706175736564222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273746f636b2e72656c65617365222c226d657373616765223a2273746f636b2e72656c65617365222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2273746f636b2e72657365727665222c226d657373616765223a2273746f636b2e72657365727665222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d5d2c22717565756573223a5b7b226e616d65223a2264656661756c74222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130307d2c7b226e616d65223a226d61696c222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130302c22676c6f62616c5f636f6e63757272656e6379223a317d2c7b226e616d65223a226d657465726564222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130302c2272617465223a7b22636f756e74223a312c22706572223a2238373630303068306d3073227d7d2c7b226e616d65223a22706175736564222c2264757261626c65223a747275652c22636f6e63757272656e6379223a3130307d5d2c227363686564756c6573223a5b7b226e616d65223a226a7562696c6565222c2263726f6e223a224065766572792037303030303068222c2274696d655f7a6f6e65223a22555443222c226d657373616765223a2273686f702e6d61696c227d5d7d');

INSERT INTO gulo.merges VALUES (8, '2026-12-31 07:58:39.660587+00', '2126-12-07 07:58:39.659587+00', true, false, '\x84bd085086940e2b0fe7cf8d6ca42caedf4c68a327a143be248d0938eb6cc104');
INSERT INTO gulo.merges VALUES (9, '2026-12-31 07:58:39.680215+00', NULL, false, false, '\xb5044f571cdab4abff26219d8d85a71a092f39e6b357b03da8f7687facedfa93');
INSERT INTO gulo.merges VALUES (10, '2026-12-31 07:58:39.707857+00', '2126-12-07 07:58:39.706857+00', true, false, '\x84bd085086940e2b0fe7cf8d6ca42caedf4c68a327a143be248d0938eb6cc104');
INSERT INTO gulo.merges VALUES (11, '2026-12-31 07:58:39.714816+00', NULL, false, false, '\xb5044f571cdab4abff26219d8d85a71a092f39e6b357b03da8f7687facedfa93');
INSERT INTO gulo.merges VALUES (12, '2026-12-31 07:58:39.732201+00', '2126-12-07 07:58:39.731201+00', true, false, '\x9c78031d315e4a495f00df4cdbff4ca2a31b7e0e1ec56f370cd7ca2534206c8a');

INSERT INTO gulo.message_history VALUES ('2026-12-31 07:58:39.813337+00', '2026-12-31 07:58:39.813337+00', 0, '01a2cb1b-b29e-7efb-8a34-0539907c6030', 'shop.charge', 'card-7', '', '');
INSERT INTO gulo.message_history VALUES ('2026-12-31 07:58:39.946116+00', '2026-12-31 07:58:39.839069+00', 1, '01a2cb1b-b29e-7efb-8a34-0539907c6030', 'shop.charge', '', 'PERMANENT_FAILURE', 'refused é');
INSERT INTO gulo.message_history VALUES ('2026-12-31 07:58:40.357415+00', '2026-12-31 07:58:40.357415+00', 0, '01a2cb1b-b29e-7efb-8a34-0539907c6030', 'shop.charge', 'card-7', '', '');

INSERT INTO gulo.paused_queues VALUES ('paused');

INSERT INTO gulo.queue_levels VALUES ('2026-12-31 07:59:00+00', 0, 0, '');
INSERT INTO gulo.queue_levels VALUES ('2026-12-31 07:59:00+00', 1, 50234005, 'metered');
INSERT INTO gulo.queue_levels VALUES ('2026-12-31 07:59:00+00', 6, 50387336, 'paused');

INSERT INTO gulo.queue_limits VALUES (0.5, '2026-12-31 07:58:39.75542+00', 'metered', '{}');
INSERT INTO gulo.queue_limits VALUES (999999999999, '2026-12-31 07:59:30.933322+00', 'mail', '{44}');

INSERT INTO gulo.registry_revision VALUES (5, 1);

INSERT INTO gulo.saga_parked VALUES ('f408830b-6c13-c485-75fb-91f9463b842d', 19, '2126-12-07 07:58:40.553647+00', 'default', '', 'orders.paid', 'orders.paid/checkout', '01a2cb1b-b519-74eb-a6aa-d2ac24396aae', '', '\x010a2430316132636231622d623531392d373465622d613661612d643261633234333936616165120b6f72646572732e706169641a106170706c69636174696f6e2f6a736f6e2a03616e6e320461636d653a2430316132636231622d623531392d373465622d613661612d643261633234333936616165a2010e7b226964223a226561726c79227db2011e323032362d31322d33315430373a35383a34302e3430393430313730345a');

INSERT INTO gulo.saga_troubles VALUES (5, '9c05ce79-edd8-42c5-78a2-340e773fe98b', 1, true, false, 'command', 'stock.reserve', 'stock.reserve', '01a2cb1b-b5c9-7c73-b3c6-41aa9c4dc47a', 'PERMANENT_FAILURE', 'refused é');
INSERT INTO gulo.saga_troubles VALUES (6, '5932b2bb-d558-0c49-dafd-67b9c1ab279f', 1, true, false, 'command', 'orders.ship', 'orders.ship', '01a2cb1b-b5ef-7043-9644-32017c2967c7', 'PERMANENT_FAILURE', 'refused é');
INSERT INTO gulo.saga_troubles VALUES (7, '5ecc086e-4b4e-08be-748b-640f1b5f8e41', 1, true, false, 'command', 'stock.release', 'stock.release', '01a2cb1b-b5f0-7e54-85a4-0bc63d79b088', 'PERMANENT_FAILURE', 'refused é');
INSERT INTO gulo.saga_troubles VALUES (4, '1fcc4b37-de10-4380-950c-6e9fbec37407', 1, true, true, 'command', 'stock.reserve', 'stock.reserve', '01a2cb1b-b5c9-76ce-ad2a-91132c12e24d', 'PERMANENT_FAILURE', 'refused é');

INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('1dd9fb61-3e3a-0def-451e-91396741ec8a', 1, '2026-12-31 07:58:39.242253+00', '2026-12-31 07:58:39.288051+00', '2126-12-07 07:58:39.288051+00', NULL, NULL, NULL, 'finished', 'checkout', 'default', '\x676f6e65', '\x657261736564', NULL, '\x7b22657261736564223a747275657d', '\x');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('f408830b-6c13-c485-75fb-91f9463b842d', 2, '2026-12-31 07:58:40.45749+00', '2026-12-31 07:58:40.553227+00', '2026-12-31 07:59:40.553227+00', NULL, NULL, NULL, 'unstarted', 'checkout', 'default', '\x61636d65', '\x6561726c79', NULL, '\x7b227061726b6564223a747275657d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3438395a222c226b696e64223a227061726b6564222c226d657373616765223a226f72646572732e70616964222c226d6573736167655f6964223a2230316132636231622d623531392d373465622d613661612d643261633234333936616165227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('5ecc086e-4b4e-08be-748b-640f1b5f8e41', 7, '2026-12-31 07:58:40.601675+00', '2026-12-31 07:58:40.950831+00', NULL, NULL, NULL, NULL, 'undoing', 'checkout', 'default', '\x61636d65', '\x756e646f696e67', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e222c22726561736f6e223a22736f6c64206f7574222c22756e646f73223a5b7b226e616d65223a2273746f636b2e72656c65617365222c226d6573736167655f6964223a2230316132636231622d623566302d376363612d616638302d316539663163626664343663222c22656e76656c6f7065223a2241516f6b4d4446684d6d4e694d574974596a566d4d43303359324e684c57466d4f4441744d5755355a6a466a596d5a6b4e445a6a4567317a6447396a617935795a57786c59584e6c476842686348427361574e6864476c76626939716332397549675a31626d52764c54457141324675626a494559574e745a546f6b4d4446684d6d4e694d574974596a5532596930335a5463314c5468684f5445745a4449325a4749354f546732596a5532516951774d57457959324978596931694e545a694c54646c4e7a55744f4745354d53316b4d6a5a6b596a6b354f445a694e54616941524a37496d6c6b496a6f696457356b62326c755a793878496e3279415234794d4449324c5445794c544d78564441334f6a55344f6a51774c6a59794e4467304d6a4d794e316f3d222c22746f223a5b7b227175657565223a2264656661756c74222c2268616e646c6572223a2273746f636b2e72656c65617365227d5d7d5d7d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3632345a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623536622d376537352d386139312d643236646239393836623536227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3632345a222c226b696e64223a2261626f72746564222c2264657461696c223a22736f6c64206f7574227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3732395a222c226b696e64223a22756e646f222c226d657373616765223a2273746f636b2e72656c65617365222c226d6573736167655f6964223a2230316132636231622d623566302d376535342d383561342d306263363364373962303838227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3835385a222c226b696e64223a2264656164222c226d657373616765223a2273746f636b2e72656c65617365222c226d6573736167655f6964223a2230316132636231622d623566302d376535342d383561342d306263363364373962303838222c2264657461696c223a227265667573656420c3a9227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('05343e98-466a-27f1-3328-c58397677be9', 9, '2026-12-31 07:58:40.636744+00', '2026-12-31 07:58:40.66141+00', '2126-12-07 07:58:40.66141+00', NULL, NULL, NULL, 'finished', 'checkout', 'default', '\x61636d65', '\x66696e6973686564', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e227d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e36345a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623564372d373666332d393663362d306666663036373239393338227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3634315a222c226b696e64223a2266696e6973686564227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('5932b2bb-d558-0c49-dafd-67b9c1ab279f', 6, '2026-12-31 07:58:40.563027+00', '2026-12-31 07:58:40.852719+00', NULL, 7721166870671096668, 42, 7460317323555745018, 'running', 'checkout', 'default', '\x61636d65', '\x74616b656f766572', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e227d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3632335a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623533652d376139322d396335372d643462613466363432343330222c2273656e74223a5b226f72646572732e73686970225d7d0a7b226174223a22323032362d31322d33315430373a35383a34302e3830335a222c226b696e64223a2264656164222c226d657373616765223a226f72646572732e73686970222c226d6573736167655f6964223a2230316132636231622d623565662d373034332d393634342d333230313763323936376337222c2264657461696c223a227265667573656420c3a9227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('c071cf5f-d840-6bf9-2b07-b2b24f3908b1', 3, '2026-12-31 07:58:40.51328+00', '2026-12-31 07:58:40.690117+00', NULL, NULL, NULL, NULL, 'running', 'checkout', 'default', '\x61636d65', '\x72756e6e696e67', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e222c2274696d657273223a7b226f72646572732e6f766572647565223a2230316132636231622d623562352d373037652d383734392d616564356163326634373264227d2c22756e646f73223a5b7b226e616d65223a2273746f636b2e72656c65617365222c226d6573736167655f6964223a2230316132636231622d623562342d376465652d393435352d323863626631313730663666222c22656e76656c6f7065223a2241516f6b4d4446684d6d4e694d574974596a56694e4330335a47566c4c546b304e5455744d6a686a596d59784d5463775a6a5a6d4567317a6447396a617935795a57786c59584e6c476842686348427361574e6864476c76626939716332397549675a31626d52764c54457141324675626a494559574e745a546f6b4d4446684d6d4e694d574974596a55785a5330334d6d55354c546c6a5a5745744d444177596a59334e6d4d355a574531516951774d57457959324978596931694e54466c4c5463795a546b744f574e6c595330774d4442694e6a6332597a6c6c5954576941524a37496d6c6b496a6f69636e5675626d6c755a793878496e3279415234794d4449324c5445794c544d78564441334f6a55344f6a51774c6a55324e446b794d4449774d566f3d222c22746f223a5b7b227175657565223a2264656661756c74222c2268616e646c6572223a2273746f636b2e72656c65617365227d5d7d2c7b226e616d65223a2273746f636b2e72656c65617365222c226d6573736167655f6964223a2230316132636231622d623562342d376564652d623965322d663063656465643439313735222c22656e76656c6f7065223a2241516f6b4d4446684d6d4e694d574974596a56694e4330335a57526c4c5749355a5449745a6a426a5a57526c5a4451354d5463314567317a6447396a617935795a57786c59584e6c476842686348427361574e6864476c7662693971633239754b674e68626d34794247466a625755364a44417859544a6a596a46694c5749314d5755744e7a4a6c4f533035593256684c5441774d4749324e7a5a6a4f5756684e55496b4d4446684d6d4e694d574974596a55785a5330334d6d55354c546c6a5a5745744d444177596a59334e6d4d355a5745316f67455365794a705a434936496e4a31626d3570626d63764d694a39736745654d6a41794e6930784d69307a4d5651774e7a6f314f446f304d4334314e6a51354e7a63794f445a61222c22746f223a5b7b227175657565223a2264656661756c74222c2268616e646c6572223a2273746f636b2e72656c65617365227d5d7d5d7d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3536345a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623531652d373265392d396365612d303030623637366339656135222c2273656e74223a5b2273746f636b2e72657365727665225d7d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('a2d1c681-6874-5b3b-1a60-20f9c93af1c0', 8, '2026-12-31 07:58:40.601675+00', '2026-12-31 07:58:40.693372+00', '2126-12-07 07:58:40.693372+00', NULL, NULL, NULL, 'aborted', 'checkout', 'default', '\x61636d65', '\x61626f72746564', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e222c22726561736f6e223a22736f6c64206f7574227d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3632345a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623561302d373231352d386534612d386166613431363165313337227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3632345a222c226b696e64223a2261626f72746564222c2264657461696c223a22736f6c64206f7574227d0a7b226174223a22323032362d31322d33315430373a35383a34302e3638345a222c226b696e64223a22756e646f6e65227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('9c05ce79-edd8-42c5-78a2-340e773fe98b', 4, '2026-12-31 07:58:40.51328+00', '2026-12-31 07:58:40.825853+00', NULL, NULL, NULL, NULL, 'running', 'checkout', 'default', '\x61636d65', '\x737475636b', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e227d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3538395a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623532372d373462362d383163332d613533303062633738333735222c2273656e74223a5b2273746f636b2e72657365727665225d7d0a7b226174223a22323032362d31322d33315430373a35383a34302e3738345a222c226b696e64223a2264656164222c226d657373616765223a2273746f636b2e72657365727665222c226d6573736167655f6964223a2230316132636231622d623563392d376337332d623363362d343161613963346463343761222c2264657461696c223a227265667573656420c3a9227d0a');
INSERT INTO gulo.sagas OVERRIDING SYSTEM VALUE VALUES ('1fcc4b37-de10-4380-950c-6e9fbec37407', 5, '2026-12-31 07:58:40.51328+00', '2026-12-31 07:58:44.47203+00', NULL, NULL, NULL, NULL, 'running', 'checkout', 'default', '\x61636d65', '\x646973636172646564', '\x7b2243656e7473223a393030373139393235343734303939332c224e6f7465223a22c3a9227d', '\x7b2263616c6c6572223a22616e6e227d', '\x7b226174223a22323032362d31322d33315430373a35383a34302e3538355a222c226b696e64223a2273746172746564222c226d657373616765223a226f72646572732e706c61636564222c226d6573736167655f6964223a2230316132636231622d623533342d373938362d383962372d303937393438313566656334222c2273656e74223a5b2273746f636b2e72657365727665225d7d0a7b226174223a22323032362d31322d33315430373a35383a34302e3638395a222c226b696e64223a2264656164222c226d657373616765223a2273746f636b2e72657365727665222c226d6573736167655f6964223a2230316132636231622d623563392d373663652d616432612d393131333263313265323464222c2264657461696c223a227265667573656420c3a9227d0a');

SELECT pg_catalog.setval('gulo.audit_id_seq', 5, true);

SELECT pg_catalog.setval('gulo.changed_groups_id_seq', 4, true);

SELECT pg_catalog.setval('gulo.claims_version_id_seq', 2, true);

SELECT pg_catalog.setval('gulo.dead_letters_id_seq', 7, true);

SELECT pg_catalog.setval('gulo.envelopes_sequence_seq', 44, true);

SELECT pg_catalog.setval('gulo.envelopes_version_id_seq', 2, true);

SELECT pg_catalog.setval('gulo.sagas_number_seq', 9, true);

ALTER TABLE ONLY gulo.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (minute, queue);

ALTER TABLE ONLY gulo.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.bookmarks
    ADD CONSTRAINT bookmarks_pkey PRIMARY KEY (name);

ALTER TABLE ONLY gulo.changed_groups
    ADD CONSTRAINT changed_groups_pkey PRIMARY KEY (queue, id);

ALTER TABLE ONLY gulo.claim_renewals
    ADD CONSTRAINT claim_renewals_pkey PRIMARY KEY (id, token);

ALTER TABLE ONLY gulo.claims_migrations
    ADD CONSTRAINT claims_migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY gulo.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (slot);

ALTER TABLE ONLY gulo.claims_version
    ADD CONSTRAINT claims_version_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.envelope_renewals
    ADD CONSTRAINT envelope_renewals_pkey PRIMARY KEY (sequence, token);

ALTER TABLE ONLY gulo.envelopes_migrations
    ADD CONSTRAINT envelopes_migrations_pkey PRIMARY KEY (version);

ALTER TABLE ONLY gulo.envelopes
    ADD CONSTRAINT envelopes_pkey PRIMARY KEY (sequence);

ALTER TABLE ONLY gulo.envelopes_version
    ADD CONSTRAINT envelopes_version_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.forgotten_handlers
    ADD CONSTRAINT forgotten_handlers_pkey PRIMARY KEY (operation);

ALTER TABLE ONLY gulo.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (inbox_key);

ALTER TABLE ONLY gulo.instance_manifests
    ADD CONSTRAINT instance_manifests_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.instances
    ADD CONSTRAINT instances_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.manifest
    ADD CONSTRAINT manifest_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.merges
    ADD CONSTRAINT merges_pkey PRIMARY KEY (sequence);

ALTER TABLE ONLY gulo.paused_queues
    ADD CONSTRAINT paused_queues_pkey PRIMARY KEY (queue);

ALTER TABLE ONLY gulo.queue_levels
    ADD CONSTRAINT queue_levels_pkey PRIMARY KEY (minute, queue);

ALTER TABLE ONLY gulo.queue_limits
    ADD CONSTRAINT queue_limits_pkey PRIMARY KEY (queue);

ALTER TABLE ONLY gulo.registry_revision
    ADD CONSTRAINT registry_revision_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.saga_parked
    ADD CONSTRAINT saga_parked_pkey PRIMARY KEY (key, expires_at, sequence);

ALTER TABLE ONLY gulo.saga_troubles
    ADD CONSTRAINT saga_troubles_pkey PRIMARY KEY (letter);

ALTER TABLE ONLY gulo.sagas
    ADD CONSTRAINT sagas_pkey PRIMARY KEY (key);

CREATE INDEX audit_sweep ON gulo.audit USING btree (at);

CREATE INDEX claims_sweep ON gulo.claims USING btree (sweep_at);

CREATE INDEX dead_letters_queue ON gulo.dead_letters USING btree (queue, id);

CREATE INDEX envelopes_due ON gulo.envelopes USING btree (queue, visible_at, sequence) WHERE (NOT blocked);

CREATE INDEX envelopes_group ON gulo.envelopes USING btree (queue, group_key, blocked, sequence) WHERE (group_key <> ''::text);

CREATE INDEX envelopes_ticket ON gulo.envelopes USING btree (ticket) WHERE (ticket <> ''::text);

CREATE INDEX inbox_sweep ON gulo.inbox USING btree (expires_at);

CREATE INDEX merges_key ON gulo.merges USING btree (merge_key, sequence);

CREATE INDEX merges_sweep ON gulo.merges USING btree (due_at);

CREATE INDEX message_history_key ON gulo.message_history USING btree (client_key) WHERE (client_key <> ''::text);

CREATE INDEX message_history_message ON gulo.message_history USING btree (hashtext(message_id));

CREATE INDEX message_history_sweep ON gulo.message_history USING btree (at);

CREATE INDEX saga_parked_ticket ON gulo.saga_parked USING btree (ticket) WHERE (ticket <> ''::text);

CREATE INDEX saga_troubles_key ON gulo.saga_troubles USING btree (key, noted, letter);

CREATE INDEX sagas_status ON gulo.sagas USING btree (status, number);

CREATE INDEX sagas_sweep ON gulo.sagas USING btree (sweep_at) WHERE (sweep_at IS NOT NULL);

CREATE TRIGGER group_grew AFTER INSERT ON gulo.envelopes FOR EACH ROW WHEN ((new.group_key <> ''::text)) EXECUTE FUNCTION gulo.note_changed_group();

CREATE TRIGGER group_shrank AFTER DELETE ON gulo.envelopes FOR EACH ROW WHEN ((old.group_key <> ''::text)) EXECUTE FUNCTION gulo.note_changed_group();

CREATE TRIGGER saga_letter_came AFTER INSERT ON gulo.dead_letters FOR EACH ROW WHEN ((new.ticket ~ '^gulo[.]saga:[0123456789abcdef]{32}:'::text)) EXECUTE FUNCTION gulo.note_saga_letter();

CREATE TRIGGER saga_letter_went AFTER DELETE ON gulo.dead_letters FOR EACH ROW WHEN ((old.ticket ~ '^gulo[.]saga:[0123456789abcdef]{32}:'::text)) EXECUTE FUNCTION gulo.note_saga_letter();

