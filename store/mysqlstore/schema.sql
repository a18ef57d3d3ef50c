-- Baton's tables, format 1. Safe to run again.

-- One row for each name in use, and one that Baton reserves.
CREATE TABLE IF NOT EXISTS baton_locks (
  id      BINARY(32)      NOT NULL PRIMARY KEY, -- digest of the prefix, then of both
  prefix  VARBINARY(128)  NOT NULL,
  name    VARBINARY(1024) NOT NULL,
  stamp   BIGINT          NOT NULL,             -- random, and new with every write
  mark    BIGINT          NOT NULL,             -- the highest number granted
  expires BIGINT          NOT NULL,             -- the last expiry, in Unix microseconds
  sole    VARBINARY(26)   NULL,                 -- the holder's ticket, if there is no other
  queue   MEDIUMBLOB      NULL                  -- the holders and the waiters
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

-- Row 1 is made here. Baton adds a second, of which only the presence counts.
CREATE TABLE IF NOT EXISTS baton_meta (
  id      TINYINT NOT NULL PRIMARY KEY,
  version INT     NOT NULL,                     -- the format of both tables
  mark    BIGINT  NOT NULL,                     -- the highest mark of any swept row
  swept   BIGINT  NOT NULL                      -- when the last sweep began
) ENGINE = InnoDB;

INSERT IGNORE INTO baton_meta (id, version, mark, swept) VALUES (1, 1, 0, 0);
