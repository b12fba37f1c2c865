CREATE TABLE work_names (
    name TEXT NOT NULL,
    scope_id TEXT NOT NULL,
    workflow_id TEXT NOT NULL,
    PRIMARY KEY (name, scope_id)
) WITHOUT ROWID;

-- No name is recorded twice.
CREATE TABLE steps (
    workflow_id TEXT NOT NULL,
    name TEXT NOT NULL,
    number BIGINT NOT NULL,
    kind TEXT NOT NULL,
    state TEXT NOT NULL,
    agent_id TEXT NOT NULL,
    generation BIGINT NOT NULL,
    recorded_at BIGINT NOT NULL,
    result BLOB,
    PRIMARY KEY (workflow_id, name)
);
CREATE INDEX steps_in_order ON steps (workflow_id, number);

CREATE TABLE notes (
    workflow_id TEXT NOT NULL,
    digest TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workflow_id, digest)
);

CREATE TABLE files (sha256 TEXT PRIMARY KEY, content BLOB NOT NULL);
