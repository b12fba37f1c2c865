CREATE TABLE scope_references (
    scope_id TEXT NOT NULL,
    place BIGINT NOT NULL,
    kind TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (scope_id, place)
);
CREATE TABLE scope_creations (
    namespace TEXT NOT NULL,
    idempotency_key TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    PRIMARY KEY (namespace, idempotency_key)
) WITHOUT ROWID;
CREATE TABLE bindings (
    integration TEXT NOT NULL,
    kind TEXT NOT NULL,
    external_id TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    PRIMARY KEY (integration, kind, external_id)
) WITHOUT ROWID;
CREATE INDEX bindings_by_scope ON bindings (scope_id);

CREATE TABLE journals (scope_id TEXT PRIMARY KEY, head BIGINT NOT NULL, body TEXT NOT NULL) WITHOUT ROWID;

-- No id, no position and no revision number is given out twice.
CREATE TABLE sources (
    scope_id TEXT NOT NULL,
    source_id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (scope_id, source_id)
) WITHOUT ROWID;
CREATE TABLE entries (
    scope_id TEXT NOT NULL,
    position BIGINT NOT NULL,
    kind TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (scope_id, position)
);
CREATE INDEX entries_about_work ON entries (scope_id, position) WHERE kind <> 'content';
CREATE TABLE revisions (
    scope_id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (scope_id, revision)
);

CREATE TABLE transfers (
    scope_id TEXT NOT NULL,
    revision BIGINT NOT NULL,
    created_at BIGINT NOT NULL,
    sender TEXT NOT NULL,
    offered_to TEXT,
    asked_by TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (scope_id, revision)
);
CREATE INDEX transfers_by_age ON transfers (created_at, scope_id, revision);
CREATE INDEX transfers_on_offer ON transfers (offered_to, created_at) WHERE offered_to IS NOT NULL;
CREATE INDEX transfers_in_question ON transfers (sender, created_at) WHERE asked_by IS NOT NULL;
