-- Copies the ledger, locks, orders and master data from the default schema $SOURCE. Ledger rows and
-- order bills get the sparse 19-digit id $FIRST_ID + id * $ID_STEP.
--
-- Each table with a soft-delete column also gets deleted rows, which would change the work sets if
-- the executor read them.

SET NAMES utf8mb4 COLLATE utf8mb4_general_ci;
SET @rules = 'UNLIMITED,CURRENT_MONTH,LAST_MONTH,LAST_QUARTER_END,LAST_HALF_YEAR_END,LAST_YEAR_END',
  @cycles = 'MONTHLY,QUARTERLY,HALF_YEARLY,YEARLY,LATEST_GENERATED_BILL,COMPOSITE';

INSERT INTO rent_gap
SELECT $FIRST_ID + id * $ID_STEP + is_deleted, 42, partner_org_id, project_company_id,
  REPLACE(share_month, '-', ''), station_id, CONCAT('光伏电站☀', id), CONCAT('农户''', id),
  partner_station_id, partner_bill_id, partner_account_id, small_bill_id, small_account_id,
  payment_status, pre_rent_check_result, supplementary_flag, farmer_rent_different,
  farmer_account_different, capacity_different, pre_rent, paid_amount * 100, current_payment_amount,
  available_payable_amount, financial_version, update_time + INTERVAL 125000 MICROSECOND, 2 * is_deleted
FROM $SOURCE.fi_monthly_income_difference
JOIN (SELECT 0 AS is_deleted UNION SELECT 1) copies ON NOT is_deleted OR id MOD 10 = 1;

INSERT INTO $TREASURY.hold (gap_id, plant_id, held_month, payout_id, state)
SELECT $FIRST_ID + NULLIF(diff_id, 0) * $ID_STEP, station_id, CONCAT(bill_yearmonth, '-01'), payment_order_id,
  CASE lock_status WHEN 'RESERVED' THEN 1 WHEN 'ACTIVE' THEN 2 ELSE 8 + id MOD 2 END
FROM $SOURCE.fi_resident_income_payment_lock ORDER BY id;

INSERT INTO $TREASURY.hold (gap_id, plant_id, held_month, state, is_deleted)
SELECT $FIRST_ID + id * $ID_STEP, station_id, CONCAT(share_month, '-01'), 2, 1
FROM $SOURCE.fi_monthly_income_difference WHERE id MOD 10 = 2 AND station_id IS NOT NULL;

INSERT INTO payout
SELECT id, partner_org_id, IF(status = 'REJECTED', 35, 90), data_version, submit_round
FROM $SOURCE.fi_resident_income_payment_order;

INSERT INTO payout_spv
SELECT DISTINCT o.id, g.project_company_id
FROM $SOURCE.fi_resident_income_payment_order o
JOIN $SOURCE.md_operator_grant g ON JSON_CONTAINS(o.project_company_scope_json, CONCAT(g.project_company_id));

INSERT INTO payout_line
SELECT $FIRST_ID + id * $ID_STEP + is_deleted, payment_order_id, data_version, submit_round, deleted,
  IF(is_deleted, '2026-08-01', NULL), split_type, $FIRST_ID + diff_id * $ID_STEP, partner_org_id,
  project_company_id, CONCAT(bill_yearmonth, '-01'), station_id, CONCAT('原电站', diff_id),
  CONCAT('收款人', diff_id), partner_station_id, partner_bill_id, partner_account_id, small_bill_id,
  small_account_id, payment_status, pre_rent_check_result, supplementary_flag, farmer_rent_different,
  farmer_account_different, capacity_different, pre_rent, paid_amount, current_payment_amount,
  available_payable_amount, source_financial_version, source_update_time + INTERVAL 125000 MICROSECOND,
  FIND_IN_SET(bill_month_rule, @rules), CONCAT(rule_target_month, '-01'), partner_config_version,
  payment_cycle_config_version, source_config_version, LPAD(FIND_IN_SET(payment_cycle, @cycles), 2, 0),
  LPAD(FIND_IN_SET(resolved_payment_cycle, @cycles), 2, 0),
  REPLACE(cycle_config_source, 'PARTNER_DEFAULT', 'CHANNEL'), cycle_config_id,
  CONCAT(cycle_effective_month, '-01'), cycle_factor_json, CONCAT(payable_cutoff_month, '-01'),
  cycle_description, cycle_status = 'CALCULATED',
  REPLACE(cycle_not_calculable_reason, 'NO_MATCHING_RULE', 'NO_RULE')
FROM $SOURCE.fi_resident_income_payment_order_bill
JOIN (SELECT 0 AS is_deleted UNION SELECT 1) copies ON NOT is_deleted OR id MOD 10 = 1;

INSERT INTO channel
SELECT partner_org_id, FIND_IN_SET(bill_month_rule, @rules), config_version FROM $SOURCE.md_partner;

INSERT INTO channel_cycle
SELECT partner_org_id, cycle_config_id, LPAD(FIND_IN_SET(payment_cycle, @cycles), 2, 0),
  REPLACE(cycle_effective_month, '-', ''), cycle_config_version
FROM $SOURCE.md_partner;

INSERT INTO channel_cycle_rule
SELECT partner_org_id, priority, filing_mode, rent_pay_method, pay_method_change_type,
  LPAD(FIND_IN_SET(payment_cycle, @cycles), 2, 0)
FROM $SOURCE.md_composite_cycle_rule;

INSERT INTO plant_link
SELECT partner_org_id, IF(locator_type = 'ACCOUNT', 1, 2), locator_id,
  station_id + 900000000 * is_deleted, 2 * is_deleted
FROM $SOURCE.md_station_link
JOIN (SELECT 0 AS is_deleted UNION SELECT 1) copies ON NOT is_deleted OR station_id MOD 10 = 3;

INSERT INTO plant SELECT * FROM $SOURCE.md_station;

INSERT INTO household
SELECT small_account_id,
  IF(pay_method_change_type IS NULL, JSON_OBJECT(), JSON_OBJECT('changeType', pay_method_change_type))
FROM $SOURCE.md_small_account;

INSERT INTO household_bill
SELECT small_account_id, station_id, PERIOD_ADD(REPLACE(bill_yearmonth, '-', ''), -months_before)
FROM $SOURCE.md_latest_bill JOIN (SELECT 0 AS months_before UNION SELECT 1) history;

INSERT INTO spv_bank_account
SELECT project_company_id, account_name, bank_name, CONCAT('支行', project_company_id),
  IF(is_default, account_no, 'closed'), is_default
FROM $SOURCE.md_project_account JOIN (SELECT 0 AS is_default UNION SELECT 1) accounts;

INSERT INTO user_spv SELECT * FROM $SOURCE.md_operator_grant;
