-- What the executor adds to the platform's tables, and its history of attempts.

-- Random for each claim, so a late write stays harmless even if running_attempt is reset by hand.
ALTER TABLE fi_async_task ADD COLUMN claim_token CHAR(36) NULL;

-- Raised when a request is accepted again, so one that arrives during a claim is not lost.
ALTER TABLE fi_async_task ADD COLUMN request_version INT NOT NULL DEFAULT 0;

ALTER TABLE fi_async_task ADD KEY idx_task_business_key (business_key);

ALTER TABLE selection_session ADD COLUMN failure_reason VARCHAR(1000) NULL;

-- A digest of the configuration under which the items behind the cursor were built.
ALTER TABLE selection_session ADD COLUMN build_config_hash CHAR(32) NULL;

-- Who claimed each task, when, and what came of it.
CREATE TABLE selection_build_attempt (
  id         BIGINT NOT NULL AUTO_INCREMENT,
  task_id    BIGINT NOT NULL,
  attempt    INT NOT NULL,
  worker_id  VARCHAR(128) NOT NULL,
  origin     VARCHAR(64) NOT NULL,
  start_time DATETIME NOT NULL,
  end_time   DATETIME NULL,
  outcome    VARCHAR(16) NULL,
  detail     VARCHAR(1000) NULL,
  end_phase  VARCHAR(32) NULL,
  end_cursor BIGINT NULL,
  PRIMARY KEY (id),
  KEY idx_attempt_task (task_id, end_time)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;
