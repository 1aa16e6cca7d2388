-- Runs on SQLite and on PostgreSQL. Times are Unix milliseconds. A body is JSON, plain or in a zstd frame.

CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);

CREATE TABLE profiles (
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    version BIGINT NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (tenant, person)
);

CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    route TEXT NOT NULL,
    model TEXT NOT NULL,
    title TEXT NOT NULL,
    started BIGINT NOT NULL,
    updated BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    received BIGINT NOT NULL,
    forwarded BIGINT NOT NULL,
    compactions BIGINT NOT NULL
);
CREATE INDEX conversations_by_time ON conversations (updated);

CREATE TABLE records (
    id TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    tenant TEXT NOT NULL,
    person TEXT NOT NULL,
    conversation TEXT NOT NULL,
    at BIGINT NOT NULL,
    size BIGINT NOT NULL,
    body BYTEA NOT NULL
);
CREATE INDEX records_by_conversation ON records (conversation, kind, at);
CREATE INDEX originals_by_time ON records (at, size) WHERE kind = 'original';

CREATE TABLE totals (route TEXT NOT NULL, name TEXT NOT NULL, value BIGINT NOT NULL, PRIMARY KEY (route, name));

CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, expires BIGINT NOT NULL);
