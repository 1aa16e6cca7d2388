-- Times are in milliseconds and sizes in bytes. A row is there once a weir was told that value.
CREATE TABLE retention (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
-- Older formats did not record that, so no default applies to a store that was in use for its next 30 days.
INSERT INTO retention SELECT 'defaults_from', (unixepoch() + 2592000) * 1000 FROM settings; -- SQLite
INSERT INTO retention SELECT 'defaults_from', (CAST(EXTRACT(EPOCH FROM now()) AS BIGINT) + 2592000) * 1000 FROM settings; -- PostgreSQL

-- The same words may be said again. `follows` names the turn before them, and is 0 where that is not known.
ALTER TABLE passages ADD COLUMN follows BIGINT NOT NULL DEFAULT 0;
DROP INDEX passages_by_owner;
CREATE UNIQUE INDEX passages_by_owner ON passages (person, tenant, reference, thread, place);
CREATE INDEX passages_by_time ON passages (person, tenant, at, place, id);

-- A reply names the passages and facts that it gives away, and the stems that it restates of them.
ALTER TABLE passages ADD COLUMN sources TEXT NOT NULL DEFAULT '';
ALTER TABLE passages ADD COLUMN borrowed TEXT NOT NULL DEFAULT '';
ALTER TABLE passages ADD COLUMN imported_at BIGINT NOT NULL DEFAULT 0;
-- A message had 64 places, and now has 2,048.
UPDATE passages SET place = place / 64 * 2048 + place % 64;
-- Passages are also found by the roots of their words. The terms of those above this id are made anew in the background.
INSERT INTO retention SELECT 'stale_terms_after', 0 FROM settings WHERE name = 'key';
CREATE TRIGGER passage_changed AFTER UPDATE OF terms ON passages BEGIN INSERT INTO passage_index (passage_index, rowid, terms) VALUES ('delete', old.id, old.terms); INSERT INTO passage_index (rowid, terms) VALUES (new.id, new.terms); END; -- SQLite

-- The other conversations that have written a record. It goes with the last of them.
CREATE TABLE holders (
    conversation TEXT NOT NULL,
    record TEXT NOT NULL,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (conversation, record)
);
CREATE INDEX holders_by_record ON holders (record);
CREATE INDEX holders_by_person ON holders (person, tenant) WHERE person <> '';
CREATE TRIGGER record_shared AFTER UPDATE OF conversation ON records WHEN old.conversation <> new.conversation BEGIN -- SQLite
CREATE FUNCTION note_holder() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN -- PostgreSQL
    INSERT INTO holders VALUES (old.conversation, old.id, old.tenant, old.person, old.at) ON CONFLICT DO NOTHING;
END; -- SQLite
RETURN NULL; END $$; -- PostgreSQL
CREATE TRIGGER record_shared AFTER UPDATE ON records FOR EACH ROW WHEN (old.conversation <> new.conversation) EXECUTE FUNCTION note_holder(); -- PostgreSQL

-- The passage or the fact that a conversation was shown, and that its records may repeat. With neither, it may be any.
CREATE TABLE quotes (
    person TEXT NOT NULL,
    tenant TEXT NOT NULL,
    conversation TEXT NOT NULL,
    passage BIGINT NOT NULL,
    fact TEXT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (person, tenant, conversation, passage, fact)
);
INSERT INTO quotes SELECT person, tenant, conversation, 0, '', MAX(at) FROM records WHERE person <> '' GROUP BY person, tenant, conversation;


-- What the provider billed, and the conversation's part in the trial. Conversations with one `unit` are one run.
ALTER TABLE conversations ADD COLUMN unit TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD COLUMN held_out BIGINT NOT NULL DEFAULT 0;
CREATE INDEX conversations_in_trial ON conversations (started) WHERE unit <> '';
ALTER TABLE conversations ADD COLUMN billed_input BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN billed_cache_read BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN billed_cache_write BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN billed_output BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN billed_reasoning BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN billed_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN guessed_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN guessed_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN pings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN cost_pings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN errors BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_input BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_cache_read BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_cache_write BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_output BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_reasoning BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN billed_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN guessed_calls BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN guessed_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN pings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN cost_pings BIGINT NOT NULL DEFAULT 0;
ALTER TABLE ledger ADD COLUMN errors BIGINT NOT NULL DEFAULT 0;

CREATE TABLE misses (
    route TEXT NOT NULL,
    cause TEXT NOT NULL,
    place TEXT NOT NULL,
    requests BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (route, cause)
);


-- The tools that a route could defer, and what that has saved or would have.
CREATE TABLE tools (
    route TEXT NOT NULL,
    name TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    calls BIGINT NOT NULL,
    at BIGINT NOT NULL,
    PRIMARY KEY (route, name)
);
CREATE TABLE tool_lists (
    route TEXT NOT NULL,
    is_deferred BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    tokens BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    PRIMARY KEY (route, is_deferred)
);
