-- Written once for both databases. Each dialect respells TEXT, BLOB, SERIAL KEY, WITHOUT ROWID and APPEND ONLY.
-- Times are microseconds since 1970. A `body` is the whole row as JSON; the columns beside it are for queries.

CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE liveness (id TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;

-- Each process adds to a shard of its own choosing, so servers seldom wait for one row.
CREATE TABLE counters (
    scope_id TEXT NOT NULL,
    name TEXT NOT NULL,
    shard BIGINT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (scope_id, name, shard)
) WITHOUT ROWID;

CREATE TABLE scopes (
    id TEXT PRIMARY KEY,
    parent_id TEXT,
    title TEXT NOT NULL,
    summary TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX scopes_by_parent ON scopes (parent_id, id) WHERE parent_id IS NOT NULL;

CREATE TABLE ancestry (
    ancestor_id TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    PRIMARY KEY (ancestor_id, scope_id)
) WITHOUT ROWID;

CREATE TABLE agents (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE key_owners (hash TEXT PRIMARY KEY, agent_id TEXT NOT NULL) WITHOUT ROWID;

CREATE TABLE replays (
    id BLOB PRIMARY KEY,
    fingerprint BLOB NOT NULL,
    reply BLOB NOT NULL,
    secret BLOB,
    expires_at BIGINT,
    workflow_id TEXT
);
CREATE INDEX replays_by_expiry ON replays (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX replays_by_workflow ON replays (workflow_id) WHERE workflow_id IS NOT NULL;

CREATE TABLE workflows (
    id TEXT PRIMARY KEY,
    scope_id TEXT NOT NULL,
    status TEXT NOT NULL,
    priority TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    creator TEXT NOT NULL,
    agent TEXT,
    attention TEXT,
    link TEXT,
    held_remotely BIGINT NOT NULL,
    due_second BIGINT,
    updated_second BIGINT,
    due_at BIGINT,
    updated_at BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX workflows_by_age ON workflows (created_at, id);
CREATE INDEX workflows_by_scope ON workflows (scope_id, created_at, id);
CREATE INDEX workflows_by_status ON workflows (status, created_at, id);
CREATE INDEX workflows_by_priority ON workflows (priority, created_at, id);
CREATE INDEX workflows_by_creator ON workflows (creator, created_at, id);
CREATE INDEX workflows_by_agent ON workflows (agent, created_at, id) WHERE agent IS NOT NULL;
CREATE INDEX workflows_by_attention ON workflows (created_at, id) WHERE attention IS NOT NULL;
CREATE INDEX workflows_by_reason ON workflows (attention, created_at, id) WHERE attention IS NOT NULL;
CREATE INDEX workflows_by_link ON workflows (link) WHERE link IS NOT NULL;
CREATE INDEX workflows_by_deadline ON workflows (held_remotely, due_second) WHERE due_second IS NOT NULL;
CREATE INDEX workflows_by_update ON workflows (updated_second) WHERE updated_second IS NOT NULL;

CREATE TABLE descriptions (
    workflow_id TEXT PRIMARY KEY,
    folded_title TEXT NOT NULL,
    folded_objective TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE TABLE workflow_tags (
    tag TEXT NOT NULL,
    created_at BIGINT NOT NULL,
    workflow_id TEXT NOT NULL,
    PRIMARY KEY (tag, created_at, workflow_id)
) WITHOUT ROWID;

CREATE TABLE queue (
    tag TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    rank BIGINT NOT NULL,
    since BIGINT NOT NULL,
    score BIGINT NOT NULL,
    takeable BIGINT NOT NULL,
    PRIMARY KEY (workflow_id, tag)
) WITHOUT ROWID;
CREATE INDEX queue_in_order ON queue (tag, rank, since, workflow_id);
CREATE INDEX queue_by_scope ON queue (scope_id, tag, rank, since, workflow_id);
CREATE INDEX queue_to_take ON queue (tag, rank, since, workflow_id) WHERE takeable = 1;
-- 50 is the default of ONWARD_MIN_SCORE_FOR_RESUME.
CREATE INDEX queue_blocked ON queue (tag, rank, since, workflow_id) WHERE score < 50;

-- No two claims can share a generation.
CREATE TABLE fences (
    workflow_id TEXT NOT NULL,
    token_hash TEXT NOT NULL,
    generation BIGINT NOT NULL,
    agent_id TEXT NOT NULL,
    PRIMARY KEY (workflow_id, token_hash),
    UNIQUE (workflow_id, generation)
) WITHOUT ROWID;

CREATE TABLE checkpoints (
    workflow_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workflow_id, version)
);
APPEND ONLY checkpoints;

CREATE TABLE events (
    position SERIAL KEY,
    workflow_id TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    chain BLOB NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX events_by_workflow ON events (workflow_id, position);
CREATE INDEX events_by_scope ON events (scope_id, position);
APPEND ONLY events;

CREATE TABLE artifacts (
    workflow_id TEXT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    id TEXT NOT NULL,
    number BIGINT NOT NULL,
    storage_key TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (workflow_id, name, version)
);
CREATE INDEX artifacts_in_order ON artifacts (workflow_id, number);
CREATE INDEX artifacts_by_file ON artifacts (storage_key) WHERE storage_key IS NOT NULL;
