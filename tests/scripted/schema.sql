-- Turns the default schema with sample data into a platform whose rules need a script.

-- A partner's terms apply from a month on. The latest row that has begun is in effect.
CREATE TABLE partner_terms (
  partner_id   BIGINT NOT NULL,
  valid_from   CHAR(7) NOT NULL,
  grace_months INT NOT NULL,
  review_limit DECIMAL(12, 2) NOT NULL,
  PRIMARY KEY (partner_id, valid_from)
) DEFAULT CHARSET = utf8mb4;
INSERT INTO partner_terms SELECT partner_org_id, '2020-01', 0, 100 FROM md_partner;
INSERT INTO partner_terms SELECT partner_org_id, '2026-12', 2, 2500.50 FROM md_partner;
INSERT INTO partner_terms SELECT partner_org_id, '2027-02', 9, 100 FROM md_partner;

ALTER TABLE md_station ADD climate_zone VARCHAR(8) NULL, ADD owner_name VARCHAR(32) NULL;
UPDATE md_station SET climate_zone = IF(station_id % 3 = 0, 'NORTH', 'SOUTH'),
  owner_name = CONCAT('owner ', station_id);

ALTER TABLE selection_session_item
  ADD settlement_zone VARCHAR(8) NULL,
  ADD failed_check_count INT NOT NULL DEFAULT -1;
ALTER TABLE fi_resident_income_payment_order_bill ADD settlement_zone VARCHAR(8) NULL DEFAULT 'BILLED';
ALTER TABLE selection_session ADD approval_level INT NULL;
ALTER TABLE selection_session_project_account ADD bank_label VARCHAR(128) NULL
