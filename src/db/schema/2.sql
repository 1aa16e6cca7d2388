-- A line that ends in the name of a database is for that one alone.

ALTER TABLE conversations ADD COLUMN messages BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN shown TEXT NOT NULL DEFAULT '';
ALTER TABLE conversations ADD COLUMN own_input BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN own_output BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN unpriced BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN cost_direct BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN cost_forwarded BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN cost_own BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN observed BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN would_save_tokens BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN would_save_cost BIGINT NOT NULL DEFAULT 0;
ALTER TABLE conversations ADD COLUMN would_compact BIGINT NOT NULL DEFAULT 0;
UPDATE conversations SET unpriced = requests;

-- Costs are in billionths of a dollar. The table `totals` keeps what format 1 counted, and takes no more.
CREATE TABLE ledger (
    day TEXT NOT NULL,
    route TEXT NOT NULL,
    model TEXT NOT NULL,
    tenant TEXT NOT NULL,
    requests BIGINT NOT NULL,
    received BIGINT NOT NULL,
    forwarded BIGINT NOT NULL,
    compactions BIGINT NOT NULL,
    own_input BIGINT NOT NULL,
    own_output BIGINT NOT NULL,
    unpriced BIGINT NOT NULL,
    cost_direct BIGINT NOT NULL,
    cost_forwarded BIGINT NOT NULL,
    cost_own BIGINT NOT NULL,
    observed BIGINT NOT NULL,
    would_save_tokens BIGINT NOT NULL,
    would_save_cost BIGINT NOT NULL,
    would_compact BIGINT NOT NULL,
    hidden_rounds BIGINT NOT NULL,
    own_calls BIGINT NOT NULL,
    reported_input BIGINT NOT NULL,
    reported_cached BIGINT NOT NULL,
    PRIMARY KEY (day, route, model, tenant)
);

CREATE INDEX conversations_by_person ON conversations (person, updated) WHERE person <> '';
CREATE INDEX records_by_person ON records (person, tenant) WHERE person <> '';
CREATE INDEX records_by_time ON records (at);
CREATE INDEX profiles_by_person ON profiles (person, tenant);

-- When a user or a conversation was last erased, under a hash of its name. Work that began earlier writes nothing.
CREATE TABLE erasures (name TEXT PRIMARY KEY, at BIGINT NOT NULL);
CREATE INDEX erasures_by_time ON erasures (at);

CREATE TABLE fact_uses (
    person TEXT NOT NULL,
    tenant TEXT NOT NULL,
    fact TEXT NOT NULL,
    uses BIGINT NOT NULL,
    searches BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    PRIMARY KEY (person, tenant, fact)
);

-- The log of what was said, for memory across chats. `terms` are hashes of the owner with each word's stem, so a
-- look-up in the full-text index touches one user's passages alone.

CREATE TABLE passages (
    id INTEGER PRIMARY KEY, -- SQLite
    id BIGINT PRIMARY KEY, -- PostgreSQL
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    reference BIGINT NOT NULL,
    conversation TEXT NOT NULL,
    thread TEXT NOT NULL,
    place BIGINT NOT NULL,
    at BIGINT NOT NULL,
    voice TEXT NOT NULL,
    speaker TEXT NOT NULL,
    tags TEXT NOT NULL,
    uses BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    size BIGINT NOT NULL,
    words TEXT NOT NULL,
    terms TEXT NOT NULL
);
CREATE UNIQUE INDEX passages_by_owner ON passages (person, tenant, reference);
CREATE INDEX passages_by_thread ON passages (thread, place);
CREATE INDEX passages_by_conversation ON passages (conversation);

-- With room in its page, counting a use does not enter the passage's terms in the index again.
ALTER TABLE passages SET (fillfactor = 80); -- PostgreSQL
CREATE INDEX passage_index ON passages USING gin (to_tsvector('simple', terms)) WITH (fastupdate = off); -- PostgreSQL

CREATE VIRTUAL TABLE passage_index USING fts5(terms, content = passages, content_rowid = id, detail = none, columnsize = 0); -- SQLite
INSERT INTO passage_index (passage_index, rank) VALUES ('secure-delete', 1); -- SQLite
CREATE TRIGGER passage_added AFTER INSERT ON passages BEGIN INSERT INTO passage_index (rowid, terms) VALUES (new.id, new.terms); END; -- SQLite
CREATE TRIGGER passage_deleted AFTER DELETE ON passages BEGIN INSERT INTO passage_index (passage_index, rowid, terms) VALUES ('delete', old.id, old.terms); END; -- SQLite

CREATE TABLE vectors (
    passage BIGINT PRIMARY KEY REFERENCES passages (id) ON DELETE CASCADE,
    shelf TEXT NOT NULL,
    at BIGINT NOT NULL,
    vector BYTEA NOT NULL
);
CREATE INDEX vectors_by_shelf ON vectors (shelf, at, passage);
