-- A custom schema that differs from the default one in every way that a profile can express.
-- $TREASURY is a second database on the same server.

CREATE TABLE rent_gap (
  gap_id             BIGINT UNSIGNED NOT NULL,
  tenant_no          INT UNSIGNED NOT NULL,
  channel_id         BIGINT UNSIGNED NOT NULL,
  spv_id             BIGINT UNSIGNED NOT NULL,
  period             INT UNSIGNED NOT NULL COMMENT 'yyyyMM',
  plant_id           BIGINT UNSIGNED NULL,
  plant_name         VARCHAR(60) NULL,
  resident_name      VARCHAR(40) NOT NULL,
  partner_station_id BIGINT UNSIGNED NULL,
  partner_bill_id    BIGINT UNSIGNED NULL,
  partner_account_id BIGINT UNSIGNED NULL,
  small_bill_id      BIGINT UNSIGNED NULL,
  household_id       BIGINT UNSIGNED NULL,
  pay_state          SMALLINT UNSIGNED NOT NULL,
  rent_check         TINYINT UNSIGNED NULL,
  is_top_up          BIT(1) NOT NULL DEFAULT b'0',
  rent_differs       BIT(1) NULL,
  account_differs    BIT(1) NULL,
  capacity_different TINYINT(1) NULL,
  pre_rent           DECIMAL(20,4) NULL,
  paid_cents         BIGINT NULL,
  due_amount         DECIMAL(20,4) NULL,
  open_amount        DECIMAL(20,4) NULL,
  row_version        INT UNSIGNED NOT NULL,
  changed_at         TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  del_flag           CHAR(1) NOT NULL DEFAULT '0' COMMENT '0 exists, 2 deleted',
  PRIMARY KEY (gap_id),
  KEY ix_1 (channel_id, spv_id, pay_state, period),
  KEY ix_2 (channel_id, gap_id)
) CHARSET utf8mb4 COLLATE utf8mb4_unicode_ci;

CREATE TABLE $TREASURY.hold (
  hold_id    BIGINT UNSIGNED NOT NULL AUTO_INCREMENT,
  gap_id     BIGINT UNSIGNED NULL,
  plant_id   BIGINT UNSIGNED NOT NULL,
  held_month DATE NOT NULL,
  payout_id  BIGINT UNSIGNED NULL,
  state      TINYINT UNSIGNED NOT NULL COMMENT '1 reserved, 2 active, 8 paid, 9 withdrawn',
  is_deleted BIT(1) NOT NULL DEFAULT b'0',
  PRIMARY KEY (hold_id),
  KEY ix_1 (gap_id),
  KEY ix_2 (plant_id, held_month, state)
) CHARSET latin1;

CREATE TABLE payout (
  payout_id  BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  channel_id BIGINT UNSIGNED NOT NULL,
  stage      TINYINT UNSIGNED NOT NULL COMMENT '35 rejected, 90 paid',
  edition    INT UNSIGNED NOT NULL,
  round_no   INT UNSIGNED NOT NULL
);

CREATE TABLE payout_spv (
  payout_id BIGINT UNSIGNED NOT NULL,
  spv_id    BIGINT UNSIGNED NOT NULL,
  PRIMARY KEY (payout_id, spv_id)
);

CREATE TABLE payout_line (
  line_id                      BIGINT UNSIGNED NOT NULL,
  payout_id                    BIGINT UNSIGNED NOT NULL,
  edition                      INT UNSIGNED NOT NULL,
  round_no                     INT UNSIGNED NOT NULL,
  deleted                      BIT(1) NOT NULL DEFAULT b'0',
  deleted_at                   DATETIME NULL,
  split_type                   TINYINT UNSIGNED NOT NULL,
  gap_id                       BIGINT UNSIGNED NOT NULL,
  channel_id                   BIGINT UNSIGNED NOT NULL,
  spv_id                       BIGINT UNSIGNED NOT NULL,
  bill_month                   DATE NOT NULL,
  plant_id                     BIGINT UNSIGNED NOT NULL,
  plant_name                   VARCHAR(60) NULL,
  payee                        VARCHAR(40) NOT NULL,
  partner_station_id           BIGINT UNSIGNED NULL,
  partner_bill_id              BIGINT UNSIGNED NULL,
  partner_account_id           BIGINT UNSIGNED NULL,
  small_bill_id                BIGINT UNSIGNED NULL,
  household_id                 BIGINT UNSIGNED NULL,
  pay_state                    SMALLINT UNSIGNED NOT NULL,
  rent_check                   TINYINT UNSIGNED NULL,
  is_top_up                    BIT(1) NOT NULL DEFAULT b'0',
  rent_differs                 BIT(1) NULL,
  account_differs              BIT(1) NULL,
  capacity_different           TINYINT(1) NULL,
  pre_rent                     DECIMAL(20,4) NULL,
  paid_amount                  DECIMAL(20,4) NULL,
  due_amount                   DECIMAL(20,4) NULL,
  open_amount                  DECIMAL(20,4) NULL,
  source_financial_version     INT UNSIGNED NULL,
  source_update_time           TIMESTAMP(3) NULL,
  bill_month_rule              TINYINT UNSIGNED NULL,
  rule_target_month            DATE NULL,
  partner_config_version       INT UNSIGNED NULL,
  payment_cycle_config_version INT UNSIGNED NULL,
  source_config_version        INT UNSIGNED NULL,
  payment_cycle                CHAR(2) NULL,
  resolved_payment_cycle       CHAR(2) NULL,
  cycle_config_source          VARCHAR(16) NULL,
  cycle_config_id              BIGINT UNSIGNED NULL,
  cycle_effective_month        DATE NULL,
  cycle_factor_json            JSON NULL,
  payable_cutoff_month         DATE NULL,
  cycle_description            VARCHAR(200) NULL,
  cycle_status                 TINYINT UNSIGNED NULL,
  cycle_not_calculable_reason  VARCHAR(32) NULL,
  PRIMARY KEY (line_id),
  KEY ix_1 (payout_id, edition, round_no)
) CHARSET utf8mb4 COLLATE utf8mb4_general_ci;

CREATE TABLE job_queue (
  job_id          BIGINT NOT NULL,
  tenant_no       INT UNSIGNED NOT NULL DEFAULT 0,
  job_code        VARCHAR(80) CHARACTER SET ascii NOT NULL,
  job_type        VARCHAR(64) NOT NULL,
  biz_key         VARCHAR(100) NOT NULL,
  payload         JSON NULL,
  state           TINYINT UNSIGNED NOT NULL,
  retry_count     SMALLINT UNSIGNED NULL,
  max_retry_count SMALLINT UNSIGNED NOT NULL,
  due_at          TIMESTAMP NULL,
  running_attempt INT UNSIGNED NULL,
  last_error      VARCHAR(255) CHARACTER SET utf8mb3 NULL,
  deleted         BIT(1) NOT NULL,
  created_by      VARCHAR(32) NOT NULL,
  created_at      TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  changed_at      TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
  PRIMARY KEY (job_id),
  UNIQUE KEY ux_1 (job_code),
  KEY ix_1 (job_type, state, due_at)
) CHARSET utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE pick (
  pick_id                     BIGINT UNSIGNED NOT NULL,
  tenant_no                   INT UNSIGNED NOT NULL,
  mode                        VARCHAR(8) NOT NULL,
  state                       VARCHAR(16) NOT NULL,
  user_id                     BIGINT UNSIGNED NOT NULL,
  channel_id                  BIGINT UNSIGNED NOT NULL,
  from_period                 CHAR(6) NOT NULL,
  to_period                   CHAR(6) NOT NULL,
  spv_ids                     JSON NULL,
  pay_states                  JSON NULL,
  selection_algorithm_version VARCHAR(8) NULL,
  scope_hash                  CHAR(64) NOT NULL,
  active_scope_key            VARCHAR(120) NULL,
  active_revise_key           VARCHAR(64) NULL,
  payout_id                   BIGINT UNSIGNED NULL,
  source_data_version         INT UNSIGNED NULL,
  base_info_json              JSON NULL,
  job_id                      BIGINT NULL,
  state_version               INT UNSIGNED NOT NULL,
  current_operation_version   INT UNSIGNED NULL,
  build_worker_id             VARCHAR(64) NULL,
  build_lease_version         INT UNSIGNED NULL,
  build_lease_expire_time     TIMESTAMP(3) NULL,
  build_heartbeat_time        TIMESTAMP(3) NULL,
  build_total_count           INT UNSIGNED NULL,
  build_max_diff_id           BIGINT UNSIGNED NULL,
  failure_phase               TINYINT UNSIGNED NULL,
  last_diff_id                BIGINT UNSIGNED NULL,
  processed_count             INT UNSIGNED NULL,
  inserted_count              INT UNSIGNED NULL,
  submit_block_reason         VARCHAR(200) NULL,
  expire_time                 DATETIME NULL,
  heartbeat_time              DATETIME NULL,
  is_deleted                  BIT(1) NOT NULL DEFAULT b'0',
  created_at                  TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  changed_at                  TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3) ON UPDATE CURRENT_TIMESTAMP(3),
  PRIMARY KEY (pick_id),
  UNIQUE KEY ux_1 (tenant_no, active_scope_key),
  UNIQUE KEY ux_2 (active_revise_key)
) CHARSET utf8mb4 COLLATE utf8mb4_general_ci;

CREATE TABLE pick_line (
  line_id                      BIGINT UNSIGNED NOT NULL,
  tenant_no                    INT UNSIGNED NOT NULL DEFAULT 0,
  pick_id                      BIGINT UNSIGNED NOT NULL,
  payout_line_id               BIGINT UNSIGNED NULL,
  gap_id                       BIGINT UNSIGNED NOT NULL,
  channel_id                   BIGINT UNSIGNED NOT NULL,
  spv_id                       BIGINT UNSIGNED NOT NULL,
  period                       INT UNSIGNED NOT NULL,
  plant_id                     BIGINT UNSIGNED NOT NULL,
  plant_name                   VARCHAR(60) NULL,
  resident_name                VARCHAR(40) NOT NULL,
  partner_station_id           BIGINT UNSIGNED NULL,
  partner_bill_id              BIGINT UNSIGNED NULL,
  partner_account_id           BIGINT UNSIGNED NULL,
  small_bill_id                BIGINT UNSIGNED NULL,
  household_id                 BIGINT UNSIGNED NULL,
  pay_state                    SMALLINT UNSIGNED NOT NULL,
  rent_check                   TINYINT UNSIGNED NULL,
  is_top_up                    BIT(1) NOT NULL,
  rent_differs                 BIT(1) NULL,
  account_differs              BIT(1) NULL,
  capacity_different           TINYINT(1) NULL,
  pre_rent                     DECIMAL(20,4) NULL,
  paid_amount                  DECIMAL(20,4) NULL,
  due_amount                   DECIMAL(20,4) NULL,
  open_amount                  DECIMAL(20,4) NULL,
  source_financial_version     INT UNSIGNED NULL,
  source_update_time           TIMESTAMP(3) NULL,
  bill_month_rule              TINYINT UNSIGNED NULL,
  rule_json                    JSON NULL,
  partner_config_version       INT UNSIGNED NULL,
  payment_cycle_config_version INT UNSIGNED NULL,
  source_config_version        INT UNSIGNED NULL,
  payment_cycle                CHAR(2) NULL,
  resolved_payment_cycle       CHAR(2) NULL,
  cycle_config_source          VARCHAR(16) NULL,
  cycle_config_id              BIGINT UNSIGNED NULL,
  cycle_effective_month        INT UNSIGNED NULL,
  cycle_factor_json            JSON NULL,
  payable_cutoff_month         INT UNSIGNED NULL,
  cycle_description            VARCHAR(200) NULL,
  cycle_status                 TINYINT UNSIGNED NULL,
  cycle_not_calculable_reason  VARCHAR(32) NULL,
  payment_cycle_blocked        BIT(1) NOT NULL,
  initial_split_type           TINYINT UNSIGNED NOT NULL,
  final_split_type             TINYINT UNSIGNED NOT NULL,
  verdict                      VARCHAR(16) NOT NULL,
  is_blocked                   BIT(1) NOT NULL,
  block_code                   SMALLINT UNSIGNED NULL,
  revise_origin                VARCHAR(32) NULL,
  included_in_revise           BIT(1) NOT NULL DEFAULT b'0',
  removed_in_revise            BIT(1) NOT NULL,
  retained_unavailable_flag    BIT(1) NOT NULL,
  remark                       VARCHAR(100) NULL,
  created_by                   VARCHAR(32) NOT NULL,
  created_at                   TIMESTAMP(3) NOT NULL DEFAULT CURRENT_TIMESTAMP(3),
  is_deleted                   BIT(1) NOT NULL DEFAULT b'0',
  PRIMARY KEY (line_id),
  UNIQUE KEY ux_1 (pick_id, gap_id),
  UNIQUE KEY ux_2 (pick_id, payout_line_id),
  UNIQUE KEY ux_3 (pick_id, period, plant_id)
) CHARSET utf8mb4 COLLATE utf8mb4_general_ci;

CREATE TABLE pick_account (
  id          BIGINT UNSIGNED NOT NULL,
  tenant_no   INT UNSIGNED NOT NULL DEFAULT 0,
  pick_id     BIGINT UNSIGNED NOT NULL,
  spv_id      BIGINT UNSIGNED NOT NULL,
  holder      VARCHAR(128) NOT NULL,
  bank_name   VARCHAR(128) NOT NULL,
  bank_branch VARCHAR(128) NULL,
  account_no  VARCHAR(64) NOT NULL,
  enabled     BIT(1) NOT NULL,
  PRIMARY KEY (id),
  UNIQUE KEY ux_1 (pick_id, spv_id)
) CHARSET utf8mb4 COLLATE utf8mb4_general_ci;

-- Master data, in the tables of the services that own it.

CREATE TABLE channel (
  channel_id BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  month_rule TINYINT UNSIGNED NULL,
  version    INT UNSIGNED NOT NULL
);

CREATE TABLE channel_cycle (
  channel_id  BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  cycle_id    BIGINT UNSIGNED NULL,
  cycle       CHAR(2) NULL,
  from_period CHAR(6) NULL,
  version     INT UNSIGNED NULL
);

CREATE TABLE channel_cycle_rule (
  channel_id             BIGINT UNSIGNED NOT NULL,
  position               SMALLINT UNSIGNED NOT NULL,
  filing_mode            TINYINT UNSIGNED NULL,
  rent_pay_method        TINYINT UNSIGNED NULL,
  pay_method_change_type TINYINT UNSIGNED NULL,
  cycle                  CHAR(2) NOT NULL,
  PRIMARY KEY (channel_id, position)
);

CREATE TABLE plant_link (
  channel_id BIGINT UNSIGNED NOT NULL,
  ref_kind   TINYINT UNSIGNED NOT NULL COMMENT '1 account, 2 bill',
  ref_id     BIGINT UNSIGNED NOT NULL,
  plant_id   BIGINT UNSIGNED NOT NULL,
  del_flag   CHAR(1) NOT NULL DEFAULT '0',
  PRIMARY KEY (channel_id, ref_kind, ref_id, plant_id)
);

CREATE TABLE plant (
  plant_id        BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  filing_mode     TINYINT UNSIGNED NULL,
  rent_pay_method TINYINT UNSIGNED NULL
);

CREATE TABLE household (
  household_id BIGINT UNSIGNED NOT NULL PRIMARY KEY,
  settings     JSON NOT NULL
);

CREATE TABLE household_bill (
  household_id BIGINT UNSIGNED NOT NULL,
  plant_id     BIGINT UNSIGNED NOT NULL,
  period       INT UNSIGNED NOT NULL,
  PRIMARY KEY (household_id, plant_id, period)
);

CREATE VIEW last_household_bill AS
  SELECT household_id, plant_id, MAX(period) AS period FROM household_bill GROUP BY household_id, plant_id;

CREATE TABLE spv_bank_account (
  spv_id      BIGINT UNSIGNED NOT NULL,
  holder      VARCHAR(128) NOT NULL,
  bank_name   VARCHAR(128) NOT NULL,
  bank_branch VARCHAR(128) NULL,
  account_no  VARCHAR(64) NOT NULL,
  is_default  BIT(1) NOT NULL,
  PRIMARY KEY (spv_id, account_no)
) CHARSET utf8mb4;

CREATE TABLE user_spv (
  user_id    BIGINT UNSIGNED NOT NULL,
  channel_id BIGINT UNSIGNED NOT NULL,
  spv_id     BIGINT UNSIGNED NOT NULL,
  PRIMARY KEY (user_id, channel_id, spv_id)
);
