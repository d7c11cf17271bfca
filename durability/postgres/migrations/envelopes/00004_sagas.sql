-- A step changes no indexed column unless it starts or ends its instance, and the fill factor leaves it room on the page.
CREATE TABLE {schema}.sagas (
    key           uuid        PRIMARY KEY,
    number        bigint      GENERATED ALWAYS AS IDENTITY,
    created_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    changed_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    sweep_at      timestamptz,
    turn          bigint, -- fences the step that has the turn
    turn_sequence bigint, -- with turn_token, the lease of the envelope that the turn lasts for
    turn_token    bigint,
    status        text        NOT NULL,
    saga          text        NOT NULL,
    queue         text        NOT NULL,
    tenant        bytea       NOT NULL, -- bytes, so that any database encoding keeps them whole
    id            bytea       NOT NULL,
    state         bytea,
    record        bytea,
    history       bytea       NOT NULL DEFAULT ''
) WITH (fillfactor = 70, autovacuum_vacuum_scale_factor = 0.05);

CREATE INDEX sagas_status ON {schema}.sagas (status, number);
CREATE INDEX sagas_sweep ON {schema}.sagas (sweep_at) WHERE sweep_at IS NOT NULL;

-- Being volatile, envelope_leased sees a lease that committed after the calling statement began.
CREATE FUNCTION {schema}.envelope_leased(entry bigint, entry_token bigint) RETURNS boolean LANGUAGE plpgsql VOLATILE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM {schema}.envelopes
        WHERE sequence = entry AND token = entry_token AND (visible_at > clock_timestamp() OR {schema}.envelope_renewed(entry, entry_token))
    );
END $$;

-- Messages that came before their instance's start.
CREATE TABLE {schema}.saga_parked (
    key        uuid        NOT NULL,
    sequence   bigint      NOT NULL, -- the one that it had as an envelope
    expires_at timestamptz NOT NULL,
    queue      text        NOT NULL,
    group_key  text        NOT NULL,
    name       text        NOT NULL,
    handler    text        NOT NULL,
    message_id text        NOT NULL,
    ticket     text        NOT NULL,
    envelope   bytea,
    PRIMARY KEY (key, expires_at, sequence)
);

CREATE INDEX saga_parked_ticket ON {schema}.saga_parked (ticket) WHERE ticket <> '';

-- An instance is stuck while it has a row here.
CREATE TABLE {schema}.saga_troubles (
    letter     bigint  PRIMARY KEY,
    key        uuid    NOT NULL,
    attempts   integer NOT NULL,
    noted      boolean NOT NULL DEFAULT false,
    discarded  boolean NOT NULL DEFAULT false,
    link       text    NOT NULL,
    name       text    NOT NULL,
    handler    text    NOT NULL,
    message_id text    NOT NULL,
    reason     text    NOT NULL,
    error      text    NOT NULL
);

CREATE INDEX saga_troubles_key ON {schema}.saga_troubles (key, noted, letter);

-- A trigger keeps the troubles, since the worker or the tool that moves a dead letter may be of a build that knows no sagas.
CREATE FUNCTION {schema}.note_saga_letter() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    instance constant uuid := split_part(coalesce(new.ticket, old.ticket), ':', 2);
    of_link  constant text := split_part(coalesce(new.ticket, old.ticket), ':', 3);
BEGIN
    IF tg_op = 'INSERT' THEN
        INSERT INTO {schema}.saga_troubles (letter, key, attempts, link, name, handler, message_id, reason, error)
        VALUES (new.id, instance, new.attempts, of_link, new.name, new.handler, new.message_id, new.reason, new.error);
        IF of_link = 'review' THEN
            RETURN NULL; -- another would die too
        END IF;
    ELSIF EXISTS (SELECT FROM {schema}.envelopes WHERE ticket = old.ticket AND ticket <> '' AND message_id = old.message_id AND handler = old.handler) THEN
        DELETE FROM {schema}.saga_troubles WHERE letter = old.id;
    ELSE
        UPDATE {schema}.saga_troubles SET discarded = true WHERE letter = old.id;
    END IF;
    -- The envelope is an empty one: only the version of its format.
    INSERT INTO {schema}.envelopes (queue, group_key, name, handler, message_id, ticket, envelope, blocked, visible_at)
    SELECT queue, '', 'gulo.saga.review', 'gulo.saga.review/' || saga, concat('review-', lower(tg_op), '-', coalesce(new.id, old.id)),
        concat('gulo.saga:', replace(instance::text, '-', ''), ':review'), decode('01', 'hex'), false, statement_timestamp()
    FROM {schema}.sagas WHERE key = instance;
    RETURN NULL;
END $$;

CREATE TRIGGER saga_letter_came AFTER INSERT ON {schema}.dead_letters
FOR EACH ROW WHEN (new.ticket ~ '^gulo[.]saga:[0123456789abcdef]{32}:') EXECUTE FUNCTION {schema}.note_saga_letter();
CREATE TRIGGER saga_letter_went AFTER DELETE ON {schema}.dead_letters
FOR EACH ROW WHEN (old.ticket ~ '^gulo[.]saga:[0123456789abcdef]{32}:') EXECUTE FUNCTION {schema}.note_saga_letter();
