CREATE TABLE collections (
    scope_id TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (scope_id, name)
) WITHOUT ROWID;

CREATE TABLE records (
    scope_id TEXT NOT NULL,
    collection TEXT NOT NULL,
    name TEXT NOT NULL,
    value BLOB NOT NULL,
    PRIMARY KEY (scope_id, collection, name)
);
