CREATE TABLE sign_ins (
    hash TEXT PRIMARY KEY,
    kind TEXT NOT NULL,
    key_hash TEXT NOT NULL,
    expires_at BIGINT NOT NULL
) WITHOUT ROWID;
CREATE INDEX sign_ins_by_expiry ON sign_ins (expires_at);

-- Like `counters`, for each slot of five minutes since 1970.
CREATE TABLE activity (
    slot BIGINT NOT NULL,
    scope_id TEXT NOT NULL,
    name TEXT NOT NULL,
    shard BIGINT NOT NULL,
    value BIGINT NOT NULL,
    PRIMARY KEY (slot, scope_id, name, shard)
) WITHOUT ROWID;
