-- Views of the sessions, tasks and work sets in $CUSTOM, with the names, ids and codes of the
-- default schema. Only tests read these views.

CREATE VIEW fi_async_task AS
SELECT job_id AS id, job_code AS task_code, job_type AS task_type, biz_key AS business_key,
  payload AS task_data, state AS task_status, retry_count, max_retry_count,
  due_at AS next_execute_time, running_attempt, claim_token, request_version,
  last_error AS error_message, deleted + 0 AS deleted, created_at AS create_time, changed_at AS update_time
FROM $CUSTOM.job_queue;

CREATE VIEW selection_session AS
SELECT pick_id AS id, mode, state AS status, user_id AS operator_id, channel_id AS partner_org_id,
  INSERT(from_period, 5, 0, '-') AS start_month, INSERT(to_period, 5, 0, '-') AS end_month,
  REPLACE(spv_ids, ' ', '') AS project_company_scope_json,
  REPLACE(pay_states, ' ', '') AS payment_status_scope_json, selection_algorithm_version, scope_hash,
  active_scope_key, active_revise_key, payout_id AS target_payment_order_id, source_data_version,
  base_info_json, job_id AS active_task_id, state_version, current_operation_version, build_worker_id,
  build_lease_version, build_lease_expire_time, build_heartbeat_time, build_total_count,
  (build_max_diff_id - $FIRST_ID) DIV $ID_STEP AS build_max_diff_id, build_config_hash,
  ELT(failure_phase, 'NEW_CANDIDATE', 'REVISE_RETAINED_SEED', 'REVISE_UNAVAILABLE_DETECT',
    'REVISE_NEW_CANDIDATE') AS failure_phase,
  failure_reason, (GREATEST(last_diff_id, $FIRST_ID) - $FIRST_ID) DIV $ID_STEP AS last_diff_id,
  processed_count, inserted_count, submit_block_reason IS NOT NULL AS submit_blocked_flag,
  REPLACE(submit_block_reason, '无可付款明细', 'NO_PAYABLE_ITEM') AS submit_block_reason, expire_time,
  heartbeat_time, created_at AS create_time, changed_at AS update_time
FROM $CUSTOM.pick;

CREATE VIEW selection_session_item AS
SELECT line_id AS id, pick_id AS session_id,
  (payout_line_id - $FIRST_ID) DIV $ID_STEP AS source_order_bill_id,
  (gap_id - $FIRST_ID) DIV $ID_STEP AS diff_id, channel_id AS partner_org_id,
  spv_id AS project_company_id, INSERT(period, 5, 0, '-') AS bill_yearmonth, plant_id AS station_id,
  partner_station_id, partner_bill_id, partner_account_id, small_bill_id,
  household_id AS small_account_id, pay_state AS payment_status, rent_check AS pre_rent_check_result,
  is_top_up + 0 AS supplementary_flag, rent_differs + 0 AS farmer_rent_different,
  account_differs + 0 AS farmer_account_different, capacity_different,
  ROUND(pre_rent, 2) AS pre_rent, ROUND(paid_amount, 2) AS paid_amount,
  ROUND(due_amount, 2) AS current_payment_amount, ROUND(open_amount, 2) AS available_payable_amount,
  source_financial_version, REPLACE(source_update_time, '.125', '') AS source_update_time,
  ELT(bill_month_rule, 'UNLIMITED', 'CURRENT_MONTH', 'LAST_MONTH', 'LAST_QUARTER_END',
    'LAST_HALF_YEAR_END', 'LAST_YEAR_END') AS bill_month_rule,
  INSERT(NULLIF(JSON_UNQUOTE(JSON_EXTRACT(rule_json, '$.month')), 'null'), 5, 0, '-') AS rule_target_month,
  partner_config_version, payment_cycle_config_version, source_config_version,
  ELT(payment_cycle, 'MONTHLY', 'QUARTERLY', 'HALF_YEARLY', 'YEARLY', 'LATEST_GENERATED_BILL',
    'COMPOSITE') AS payment_cycle,
  ELT(resolved_payment_cycle, 'MONTHLY', 'QUARTERLY', 'HALF_YEARLY', 'YEARLY',
    'LATEST_GENERATED_BILL') AS resolved_payment_cycle,
  CASE cycle_config_source WHEN 'CHANNEL' THEN 'PARTNER_DEFAULT' END AS cycle_config_source,
  cycle_config_id, INSERT(cycle_effective_month, 5, 0, '-') AS cycle_effective_month,
  REPLACE(cycle_factor_json, ' ', '') AS cycle_factor_json,
  INSERT(payable_cutoff_month, 5, 0, '-') AS payable_cutoff_month, cycle_description,
  ELT(cycle_status + 1, 'NOT_CALCULABLE', 'CALCULATED') AS cycle_status,
  CASE cycle_not_calculable_reason WHEN 'NO_RULE' THEN 'NO_MATCHING_RULE' WHEN 'NO_MATCHING_RULE' THEN '?'
    ELSE cycle_not_calculable_reason END AS cycle_not_calculable_reason,
  payment_cycle_blocked + 0 AS payment_cycle_blocked, initial_split_type, final_split_type,
  verdict AS final_item_status, is_blocked + 0 AS hard_block_flag,
  ELT(block_code - 100, 'STATION_MONTH_CONFLICT', 'STATION_MAPPING_MISSING', 'STATION_MAPPING_AMBIGUOUS',
    'STATION_LOCKED', 'PARTNER_ACCOUNT_MISSING', 'SMALL_MAPPING_MISSING') AS hard_block_reason,
  revise_origin, IF(revise_origin IS NULL, NULL, included_in_revise + 0) AS included_in_revise,
  removed_in_revise + 0 AS removed_in_revise, retained_unavailable_flag + 0 AS retained_unavailable_flag,
  NULL AS retained_unavailable_reason, created_at AS create_time
FROM $CUSTOM.pick_line WHERE is_deleted = 0;

CREATE VIEW selection_session_project_account AS
SELECT id, pick_id AS session_id, spv_id AS project_company_id, holder AS account_name, bank_name,
  account_no, enabled + 0 AS enabled
FROM $CUSTOM.pick_account;
