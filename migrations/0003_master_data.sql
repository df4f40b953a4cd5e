-- Master data, read from here unless MASTER_DATA_URL names a service.

-- Each partner's bill month rule and default payment cycle.
CREATE TABLE md_partner (
  partner_org_id        BIGINT NOT NULL,
  bill_month_rule       VARCHAR(32) NULL,
  config_version        BIGINT NOT NULL,
  payment_cycle         VARCHAR(32) NULL,
  cycle_config_id       BIGINT NULL,
  cycle_effective_month CHAR(7) NULL,
  cycle_config_version  BIGINT NULL,
  PRIMARY KEY (partner_org_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- The lowest priority that matches wins. A NULL condition matches anything.
CREATE TABLE md_composite_cycle_rule (
  partner_org_id         BIGINT NOT NULL,
  priority               INT NOT NULL,
  filing_mode            INT NULL,
  rent_pay_method        INT NULL,
  pay_method_change_type INT NULL,
  payment_cycle          VARCHAR(32) NOT NULL,
  PRIMARY KEY (partner_org_id, priority)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- From a partner's ACCOUNT or BILL to platform stations.
CREATE TABLE md_station_link (
  partner_org_id BIGINT NOT NULL,
  locator_type   VARCHAR(8) NOT NULL,
  locator_id     BIGINT NOT NULL,
  station_id     BIGINT NOT NULL,
  PRIMARY KEY (partner_org_id, locator_type, locator_id, station_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- The station's part in a composite cycle.
CREATE TABLE md_station (
  station_id      BIGINT NOT NULL,
  filing_mode     INT NULL,
  rent_pay_method INT NULL,
  PRIMARY KEY (station_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- The small account's part in a composite cycle.
CREATE TABLE md_small_account (
  small_account_id       BIGINT NOT NULL,
  pay_method_change_type INT NULL,
  PRIMARY KEY (small_account_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- The cut-off of the cycle LATEST_GENERATED_BILL.
CREATE TABLE md_latest_bill (
  small_account_id BIGINT NOT NULL,
  station_id       BIGINT NOT NULL,
  bill_yearmonth   CHAR(7) NOT NULL,
  PRIMARY KEY (small_account_id, station_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- The account that each company pays from.
CREATE TABLE md_project_account (
  project_company_id BIGINT NOT NULL,
  account_name       VARCHAR(128) NOT NULL,
  bank_name          VARCHAR(128) NOT NULL,
  account_no         VARCHAR(64) NOT NULL,
  PRIMARY KEY (project_company_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;

-- Which companies an operator may select.
CREATE TABLE md_operator_grant (
  operator_id        BIGINT NOT NULL,
  partner_org_id     BIGINT NOT NULL,
  project_company_id BIGINT NOT NULL,
  PRIMARY KEY (operator_id, partner_org_id, project_company_id)
) ENGINE = InnoDB DEFAULT CHARSET = utf8mb4 COLLATE = utf8mb4_general_ci;
