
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

CREATE FUNCTION gulo.envelope_renewed(entry bigint, entry_token bigint) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN EXISTS (SELECT FROM "gulo".envelope_renewals WHERE sequence = entry AND token = entry_token AND expires_at > clock_timestamp());
END $$;

CREATE FUNCTION gulo.note_changed_group() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO "gulo".changed_groups (queue, group_key) VALUES (coalesce(new.queue, old.queue), coalesce(new.group_key, old.group_key));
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

CREATE TABLE gulo.inbox (
    expires_at timestamp with time zone NOT NULL,
    inbox_key bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.05');

CREATE TABLE gulo.manifest (
    id integer NOT NULL,
    manifest bytea,
    CONSTRAINT manifest_id_check CHECK ((id = 1))
);

INSERT INTO gulo.changed_groups OVERRIDING SYSTEM VALUE VALUES (4, 'default', 'dead');
INSERT INTO gulo.changed_groups OVERRIDING SYSTEM VALUE VALUES (5, 'default', 'scheduled');
INSERT INTO gulo.changed_groups OVERRIDING SYSTEM VALUE VALUES (6, 'default', 'queued');

INSERT INTO gulo.claims VALUES (453202182384501781, '2026-12-25 21:36:05.077393+00', '2126-12-01 21:36:05.079894+00', '2126-12-01 21:36:05.077393+00', '876000:00:00', 2, false, 'e961582c-9ae1-6576-8d6a-075879fcc2af', '\x2259e961582c9ae165768d6a075879fcc2af610badbed7a752e5093300bfd60ab6c5b5809c75c045', 'acme', 'ann', 'POST /payments', 'typed', NULL, '\x01c901020c436f6e74656e742d54797065106170706c69636174696f6e2f6a736f6e084c6f636174696f6e0b2f7061796d656e74732f3122706169642039303037313939323534373430393933220a');
INSERT INTO gulo.claims VALUES (638318911912606218, '2026-12-25 21:36:05.082638+00', '2126-12-01 21:36:05.083623+00', '2126-12-01 21:36:05.082638+00', '876000:00:00', 3, false, '51a8b2d5-912f-c15b-5f79-b1b4631338a0', '\x200651a8b2d5912fc15b5f79b1b4631338a064c3f19ebaf9608720dec198a9de7f9f6789d9ad6cf3', 'acme', 'ann', 'POST /once', 'once', NULL, NULL);
INSERT INTO gulo.claims VALUES (6057526049378167693, '2026-12-25 21:36:05.085365+00', '2126-12-01 21:36:05.086375+00', '2126-12-01 21:36:05.085365+00', '876000:00:00', 2, false, '175f3297-2037-5ae3-4f09-ee87eb8b58a5', '\x02bd175f329720375ae34f09ee87eb8b58a5fc97e8653a43e1725e8fec3598476f4ee9d2e09b4b9e', 'acme', 'ann', 'POST /plain/{id}', 'json', '\x5dc3025b545fea913b3503c9aa98fac3404d152d18a79fc3ba9b20b5597fd090', '\x01c80100706c61696e');
INSERT INTO gulo.claims VALUES (5219718677270493587, '2026-12-25 21:36:05.088972+00', '2126-12-01 21:36:05.089946+00', '2126-12-01 21:36:05.088972+00', '876000:00:00', 2, false, '7d633f25-a710-6404-ba8d-754335365a74', '\x07397d633f25a7106404ba8d754335365a7472f58bb26a1c8080191019ad1ed90c13387057ad48c3', 'acme', 'ann', 'POST /plain/{id}', 'form', '\x38af0079cc760bfd9867b5fe18db56e0ece2a0a9cbaae2f4069fd3d6d11ceb84', '\x01c80100706c61696e');
INSERT INTO gulo.claims VALUES (4962711044919283890, '2026-12-25 21:36:05.092122+00', '2126-12-01 21:36:05.093041+00', '2126-12-01 21:36:05.092122+00', '876000:00:00', 2, false, '89d91c0b-df4f-4d68-fd9d-c1855bcfc884', '\x277089d91c0bdf4f4d68fd9dc1855bcfc884c000ed2587cbed6b0f7d26892bcf2b0294fa9162173d', 'acme', 'ann', 'POST /plain/{id}', 'bytes', '\x80a02754596643e1bb6f9278a6e34a5803086621f6565f2cd66fb4639ee357e6', '\x01c80100706c61696e');
INSERT INTO gulo.claims VALUES (7280802162944559337, '2026-12-25 21:36:05.097223+00', '2126-12-01 21:36:05.098383+00', '2126-12-01 21:36:05.097223+00', '876000:00:00', 2, false, '4b554c34-5e6c-2a6d-88f1-d68e9435c7aa', '\x3f7b4b554c345e6c2a6d88f1d68e9435c7aa8061cd08ba051ddebc3d443069fc9539ad413f2f2c7b', 'acme', 'ann', '/shop.Payments/Pay', 'code-first', '\xa7e5f5b374d13d45956df54d3f40bde0137fd0bdbfc3f86cc2d99745f0516aea', '\x6a2270616964203930303731393932353437343039393322');
INSERT INTO gulo.claims VALUES (3866392667001287935, '2026-12-25 21:36:05.100274+00', '2126-12-01 21:36:05.101124+00', '2126-12-01 21:36:05.100274+00', '876000:00:00', 2, false, '3a143978-8a33-076a-6009-3b6c67509f34', '\xf0733a1439788a33076a60093b6c67509f3464bfec64537ee4630b9a2c7209b604dd7bab9a5be103', 'acme', 'ann', '/gulo.test.v1.Echo/Unary', 'proto-first', NULL, '\x700a06676f7420c3a9');
INSERT INTO gulo.claims VALUES (2805918452466084790, '2026-12-25 21:36:05.10238+00', '2126-12-01 21:36:05.103164+00', '2126-12-01 21:36:05.10238+00', '876000:00:00', 2, true, '389bb1c2-1baf-1be1-082f-ebc7f5f0def6', '\x3128389bb1c21baf1be1082febc7f5f0def60f8987375ce0c998da8858730d681f9c9a8969b1da5b', 'acme', 'ann', 'payments.pay', 'handler', NULL, '\x2270616964203930303731393932353437343039393322');
INSERT INTO gulo.claims VALUES (278745431022853977, '2026-12-25 21:36:05.103945+00', '2126-12-01 21:36:05.10469+00', '2126-12-01 21:36:05.103945+00', '876000:00:00', 4, true, '76abdd19-a752-511e-b5f9-ad4e4eca0d56', '\x79f076abdd19a752511eb5f9ad4e4eca0d567227480927a7c931d691b388426120a36192a86449ea', 'acme', 'ann', 'payments.pay', 'kept', NULL, '\x7b22636f6465223a372c2274657874223a226465636c696e6564227d');
INSERT INTO gulo.claims VALUES (5310695836035191068, '2026-12-25 21:36:05.105436+00', '2126-12-01 21:36:05.106309+00', '2126-12-01 21:36:05.105436+00', '876000:00:00', 5, true, '6a8439c0-dde5-9d43-83bc-665588857b20', '\xb23a6a8439c0dde59d4383bc665588857b2057c6b0c35e285303806a21b32b8ef4cc056625667c81', 'acme', 'ann', 'payments.pay', 'unknown', NULL, NULL);

INSERT INTO gulo.claims_version VALUES (1, 0, true, '2026-12-25 21:36:05.043096');
INSERT INTO gulo.claims_version VALUES (2, 1, true, '2026-12-25 21:36:05.04795');

INSERT INTO gulo.dead_letters OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-25 21:36:05.135272+00', 10, 'default', 'dead', 'payments.paid', 'payments.paid/receipt', '01a2af21-ea0b-7903-868c-019f83d47cb7', '', 'ATTEMPTS_EXHAUSTED', 'broken', '\x010a2430316132616632312d656130622d373930332d383638632d303139663833643437636237120d7061796d656e74732e706169641a106170706c69636174696f6e2f6a736f6e22066b657920c3a92a03616e6e320461636d653a076f726465722d314a0464656164a2011a7b22616d6f756e74223a372c2263617264223a2264656164227daa010a06726567696f6ec3a90ab2011e323032362d31322d32355432313a33363a30352e3133313539353932365aba011e323230302d30312d30325430333a30343a30352e3030303030303030365a');

INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (3, '2150-06-01 00:00:00+00', NULL, 0, 0, true, 'default', 'scheduled', 'payments.paid', 'payments.paid/receipt', '01a2af21-ea10-73f7-b380-7d5346a7c3e7', 'reminder', NULL, NULL, '\x010a2430316132616632312d656131302d373366372d623338302d376435333436613763336537120d7061796d656e74732e706169641a106170706c69636174696f6e2f6a736f6e22066b657920c3a92a03616e6e320461636d653a076f726465722d314a097363686564756c6564a2011f7b22616d6f756e74223a372c2263617264223a227363686564756c6564227daa010a06726567696f6ec3a90ab2011e323032362d31322d32355432313a33363a30352e3133363236353437375aba011e323230302d30312d30325430333a30343a30352e3030303030303030365a');
INSERT INTO gulo.envelopes OVERRIDING SYSTEM VALUE VALUES (4, '2026-12-25 21:36:05.137939+00', NULL, 0, 0, true, 'default', 'queued', 'payments.paid', 'payments.paid/receipt', '01a2af21-ea11-77f6-9754-45ed0cd7157b', '', NULL, NULL, '\x010a2430316132616632312d656131312d373766362d393735342d343565643063643731353762120d7061796d656e74732e706169641a106170706c69636174696f6e2f6a736f6e22066b657920c3a92a03616e6e320461636d653a076f726465722d314a06717565756564a2011c7b22616d6f756e74223a372c2263617264223a22717565756564227daa010a06726567696f6ec3a90ab2011e323032362d31322d32355432313a33363a30352e3133373532363631375aba011e323230302d30312d30325430333a30343a30352e3030303030303030365a');

INSERT INTO gulo.envelopes_version VALUES (1, 0, true, '2026-12-25 21:36:05.008512');
INSERT INTO gulo.envelopes_version VALUES (2, 1, true, '2026-12-25 21:36:05.016087');

INSERT INTO gulo.inbox VALUES ('2126-12-01 21:36:05.11995+00', '\xff0bef869c223c364054d35c5915fdb91c9599cf692cdf6c52206bc9e5384850');

INSERT INTO gulo.manifest VALUES (1, '\x7b226f7065726174696f6e73223a5b7b226b696e64223a2267727063222c226e616d65223a222f67756c6f2e746573742e76312e4563686f2f556e617279222c2268616e646c6572223a2267756c6f2e746573742e76312e4e6f7465222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a226964656d706f74656e63792d6b6579222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2267727063222c226e616d65223a222f73686f702e5061796d656e74732f506179222c2268616e646c6572223a227061796d656e74732e706179222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a226964656d706f74656e63792d6b6579222c2277696e646f77223a2238373630303068306d3073222c2272656a6563745f6368616e6765645f7061796c6f6164223a747275657d2c2267756172616e746565223a2261742d6d6f73742d6f6e6365227d2c7b226b696e64223a226e617473222c226e616d65223a22504149442f7265636569707473222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268747470222c226e616d65223a22504f5354202f6f6e6365222c2268616e646c6572223a227061796d656e74732e706179222c22706f6c696379223a7b226b696e64223a2264656475706c696361746564222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2261742d6d6f73742d6f6e6365227d2c7b226b696e64223a2268747470222c226e616d65223a22504f5354202f7061796d656e7473222c2268616e646c6572223a227061796d656e74732e706179222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073227d2c2267756172616e746565223a2261742d6d6f73742d6f6e6365227d2c7b226b696e64223a2268747470222c226e616d65223a22504f5354202f706c61696e2f7b69647d222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a224964656d706f74656e63792d4b6579222c2277696e646f77223a2238373630303068306d3073222c2272656a6563745f6368616e6765645f7061796c6f6164223a747275657d2c2267756172616e746565223a2261742d6c656173742d6f6e6365227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a2267756c6f2e746573742e76312e4e6f7465222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a227061796d656e74732e706169642f72656365697074222c227175657565223a2264656661756c74222c2267756172616e746565223a22756e67756172646564227d2c7b226b696e64223a2268616e646c6572222c226e616d65223a227061796d656e74732e706179222c227175657565223a2264656661756c74222c22706f6c696379223a7b226b696e64223a226964656d706f74656e74222c22686561646572223a22696e6e65722d6b6579222c2277696e646f77223a2238373630303068306d3073222c226f7074696f6e616c223a747275652c2261745f6d6f73745f6f6e6365223a747275657d2c2267756172616e746565223a2261742d6d6f73742d6f6e6365227d5d2c22717565756573223a5b7b226e616d65223a2264656661756c74222c2264757261626c65223a747275652c22636f6e63757272656e6379223a307d5d2c227363686564756c6573223a5b5d7d');

SELECT pg_catalog.setval('gulo.changed_groups_id_seq', 6, true);

SELECT pg_catalog.setval('gulo.claims_version_id_seq', 2, true);

SELECT pg_catalog.setval('gulo.dead_letters_id_seq', 1, true);

SELECT pg_catalog.setval('gulo.envelopes_sequence_seq', 4, true);

SELECT pg_catalog.setval('gulo.envelopes_version_id_seq', 2, true);

ALTER TABLE ONLY gulo.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (minute, queue);

ALTER TABLE ONLY gulo.changed_groups
    ADD CONSTRAINT changed_groups_pkey PRIMARY KEY (queue, id);

ALTER TABLE ONLY gulo.claim_renewals
    ADD CONSTRAINT claim_renewals_pkey PRIMARY KEY (id, token);

ALTER TABLE ONLY gulo.claims
    ADD CONSTRAINT claims_pkey PRIMARY KEY (slot);

ALTER TABLE ONLY gulo.claims_version
    ADD CONSTRAINT claims_version_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.dead_letters
    ADD CONSTRAINT dead_letters_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.envelope_renewals
    ADD CONSTRAINT envelope_renewals_pkey PRIMARY KEY (sequence, token);

ALTER TABLE ONLY gulo.envelopes
    ADD CONSTRAINT envelopes_pkey PRIMARY KEY (sequence);

ALTER TABLE ONLY gulo.envelopes_version
    ADD CONSTRAINT envelopes_version_pkey PRIMARY KEY (id);

ALTER TABLE ONLY gulo.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (inbox_key);

ALTER TABLE ONLY gulo.manifest
    ADD CONSTRAINT manifest_pkey PRIMARY KEY (id);

CREATE INDEX claims_sweep ON gulo.claims USING btree (sweep_at);

CREATE INDEX dead_letters_queue ON gulo.dead_letters USING btree (queue, id);

CREATE INDEX envelopes_due ON gulo.envelopes USING btree (queue, visible_at, sequence) WHERE (NOT blocked);

CREATE INDEX envelopes_group ON gulo.envelopes USING btree (queue, group_key, blocked, sequence) WHERE (group_key <> ''::text);

CREATE INDEX envelopes_ticket ON gulo.envelopes USING btree (ticket) WHERE (ticket <> ''::text);

CREATE INDEX inbox_sweep ON gulo.inbox USING btree (expires_at);

CREATE TRIGGER group_grew AFTER INSERT ON gulo.envelopes FOR EACH ROW WHEN ((new.group_key <> ''::text)) EXECUTE FUNCTION gulo.note_changed_group();

CREATE TRIGGER group_shrank AFTER DELETE ON gulo.envelopes FOR EACH ROW WHEN ((old.group_key <> ''::text)) EXECUTE FUNCTION gulo.note_changed_group();

