-- What was run. Each value is JSON.
CREATE TABLE run (
    key   TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- Finished episodes count from 1 in the order that they ended.
-- One that is still under way has the id -1 - stream until it ends.
CREATE TABLE episodes (
    id                INTEGER PRIMARY KEY,
    stream            INTEGER NOT NULL,
    decisions         INTEGER NOT NULL,
    duration          REAL    NOT NULL,
    reward            REAL,              -- NULL only where an import did not have it
    discounted_return REAL,
    score             REAL    NOT NULL,
    terminated        INTEGER NOT NULL,
    interrupted       INTEGER NOT NULL,  -- cut by a restart of training, or by a search
    first_frame       INTEGER NOT NULL,  -- the frames.id of its first decision
    seconds           REAL    NOT NULL   -- the training time at which it ended
);

-- Consecutive decisions of one episode. The payload is apart so that these rows stay cheap
-- to scan and to renumber.
CREATE TABLE chunks (
    id          INTEGER PRIMARY KEY,
    episode     INTEGER NOT NULL,
    first_index INTEGER NOT NULL,
    length      INTEGER NOT NULL,
    bytes       INTEGER NOT NULL
);
CREATE INDEX chunks_by_episode ON chunks (episode, first_index);

-- BLOBs hold raw little-endian values, row after row. SQL cannot read a float from a BLOB and
-- JSON is slow to parse in bulk, so rewards and durations stand in both forms.
CREATE TABLE chunk_data (
    id                 INTEGER PRIMARY KEY,
    rewards_json       TEXT NOT NULL,
    durations_json     TEXT,
    rewards            BLOB NOT NULL,  -- float64
    durations          BLOB,           -- float64; NULL when all are 1
    discounted_rewards BLOB,           -- float64; NULL when equal to rewards
    actions            BLOB NOT NULL,
    masks              BLOB,           -- length + 1 rows of 0 or 1; NULL when all is allowed
    observations       BLOB NOT NULL,  -- length + 1 rows
    offsets_json       TEXT            -- of each observation and of their end, if sizes vary
);

-- The mean of each KPI in a finished episode. NULL where that is not a number.
CREATE TABLE kpis (
    episode INTEGER NOT NULL,
    name    TEXT    NOT NULL,
    value   REAL,
    PRIMARY KEY (episode, name)
) WITHOUT ROWID;

CREATE TABLE highscore_events (
    id      INTEGER PRIMARY KEY,
    epoch   INTEGER NOT NULL,
    score   REAL    NOT NULL,
    runtime TEXT    NOT NULL
);

CREATE TABLE avg_loss (
    id       INTEGER PRIMARY KEY,
    epoch    INTEGER NOT NULL,
    avg_loss REAL
);

CREATE TABLE metrics (
    decisions INTEGER NOT NULL,
    seconds   REAL    NOT NULL,
    name      TEXT    NOT NULL,
    value     REAL
);

-- Starts, stops and changes of settings. `detail` is JSON.
CREATE TABLE events (
    id        INTEGER PRIMARY KEY,
    decisions INTEGER NOT NULL,
    seconds   REAL    NOT NULL,
    kind      TEXT    NOT NULL,
    detail    TEXT    NOT NULL
);

CREATE TABLE checkpoints (
    name      TEXT PRIMARY KEY,  -- 'latest', 'best', or a contender of 'auto'
    decisions INTEGER NOT NULL,
    score     REAL,              -- the mean of the episodes just before it
    tensors   BLOB    NOT NULL   -- safetensors
);

CREATE VIEW games AS
SELECT id, score, decisions AS total_frames, duration, reward, discounted_return,
       terminated, NOT terminated AS truncated, interrupted, stream
FROM episodes WHERE id > 0;

CREATE VIEW game_score AS
SELECT id, id AS epoch, score FROM episodes WHERE id > 0;

CREATE VIEW frames AS
SELECT id, game_id, frame_index, state, action, reward, next_state, done, duration,
       done AND terminated AS terminated, done AND NOT terminated AS truncated, stream
FROM (
    SELECT e.first_frame + c.first_index + r.key AS id,
           c.episode AS game_id,
           c.first_index + r.key AS frame_index,
           {state} AS state,
           substr(d.actions, r.key * {action_bytes} + 1, {action_bytes}) AS action,
           r.value AS reward,
           {next_state} AS next_state,
           e.id > 0 AND c.first_index + r.key + 1 = e.decisions AS done,
           coalesce(json_extract(d.durations_json, r.fullkey), 1.0) AS duration,
           e.terminated AS terminated,
           e.stream AS stream
    FROM chunks AS c
    JOIN episodes AS e ON e.id = c.episode
    JOIN chunk_data AS d ON d.id = c.id
    JOIN json_each(d.rewards_json) AS r
);
