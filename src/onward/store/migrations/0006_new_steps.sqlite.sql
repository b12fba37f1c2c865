-- Each workflow has its own page in each index of steps, so a commit wrote two pages for every step in it.
-- New steps now share the few pages of a small table, and are filed a thousand at a time. `steps` shows both.
-- A query on it must select the columns of its ORDER BY, or SQLite sorts every match in place of merging the two.
ALTER TABLE steps RENAME TO filed_steps;

CREATE TABLE new_steps (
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

CREATE VIEW steps AS SELECT * FROM filed_steps UNION ALL SELECT * FROM new_steps;

-- These roll back the whole transaction. A statement that could undo only itself would first copy each page it changes.
CREATE TRIGGER new_steps_are_new BEFORE INSERT ON new_steps BEGIN
    SELECT RAISE(ROLLBACK, 'no name is recorded twice') FROM filed_steps
    WHERE workflow_id = NEW.workflow_id AND name = NEW.name;
END;
CREATE TRIGGER new_steps_are_filed AFTER INSERT ON new_steps WHEN NEW.rowid >= 1024 BEGIN
    INSERT OR ROLLBACK INTO filed_steps SELECT * FROM new_steps;
    DELETE FROM new_steps;
END;

CREATE TRIGGER steps_insert INSTEAD OF INSERT ON steps BEGIN
    SELECT RAISE(ROLLBACK, 'no name is recorded twice') FROM new_steps
    WHERE workflow_id = NEW.workflow_id AND name = NEW.name;
    INSERT OR ROLLBACK INTO filed_steps VALUES (
        NEW.workflow_id, NEW.name, NEW.number, NEW.kind, NEW.state, NEW.agent_id, NEW.generation, NEW.recorded_at,
        NEW.result
    );
END;
CREATE TRIGGER steps_update INSTEAD OF UPDATE ON steps BEGIN
    DELETE FROM steps WHERE workflow_id = OLD.workflow_id AND name = OLD.name;
    INSERT INTO steps VALUES (
        NEW.workflow_id, NEW.name, NEW.number, NEW.kind, NEW.state, NEW.agent_id, NEW.generation, NEW.recorded_at,
        NEW.result
    );
END;
CREATE TRIGGER steps_delete INSTEAD OF DELETE ON steps BEGIN
    DELETE FROM filed_steps WHERE workflow_id = OLD.workflow_id AND name = OLD.name;
    DELETE FROM new_steps WHERE workflow_id = OLD.workflow_id AND name = OLD.name;
END;

-- Deleting them through the view would first copy all their results.
CREATE TRIGGER steps_go_with_their_workflow AFTER DELETE ON workflows BEGIN
    DELETE FROM filed_steps WHERE workflow_id = OLD.id;
    DELETE FROM new_steps WHERE workflow_id = OLD.id;
END;
