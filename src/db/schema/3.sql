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
