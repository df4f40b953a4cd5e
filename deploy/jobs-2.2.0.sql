-- Run this in the XXL-Job admin's database.
SET NAMES utf8mb4;

-- The admin sends a group's jobs to any of its executors, so a group cannot be shared with
-- another service. If this one is, the second statement fails on purpose and nothing is added.
SET @foreign_jobs = (
  SELECT COUNT(*) FROM xxl_job_info j JOIN xxl_job_group g ON g.id = j.job_group
  WHERE g.app_name = 'selection-executor'
    AND NOT TRIM(j.executor_handler) <=> 'residentIncomePaymentSelectionSessionBuildAsyncTask');
SET SESSION sql_mode = IF(@foreign_jobs = 0, @@SESSION.sql_mode,
  'Nothing was added: this AppName has jobs of another service. Give this executor an XXL_JOB_EXECUTOR_APPNAME of its own and run job-sql again');

INSERT INTO xxl_job_group (
  app_name, address_type, title)
SELECT
  'selection-executor' AS app_name,
  0 AS address_type,
  '选单执行器' AS title
FROM DUAL WHERE @foreign_jobs = 0 AND NOT EXISTS (
  SELECT 1 FROM xxl_job_group WHERE app_name = 'selection-executor');
SET @job_group = (SELECT MIN(id) FROM xxl_job_group WHERE app_name = 'selection-executor');

INSERT INTO xxl_job_info (
  job_group, job_desc, author, executor_handler,
  executor_param, executor_route_strategy, executor_block_strategy, executor_timeout,
  executor_fail_retry_count, glue_type, trigger_status, add_time,
  update_time, glue_updatetime, job_cron)
SELECT
  @job_group AS job_group,
  'S01-居民收益付款选单 session 构建异步任务' AS job_desc,
  'selection-executor' AS author,
  'residentIncomePaymentSelectionSessionBuildAsyncTask' AS executor_handler,
  '{"maxTaskCount":100}' AS executor_param,
  'ROUND' AS executor_route_strategy,
  'SERIAL_EXECUTION' AS executor_block_strategy,
  0 AS executor_timeout,
  0 AS executor_fail_retry_count,
  'BEAN' AS glue_type,
  1 AS trigger_status,
  NOW() AS add_time,
  NOW() AS update_time,
  NOW() AS glue_updatetime,
  '5/5 * * * * ?' AS job_cron
FROM DUAL WHERE @foreign_jobs = 0 AND NOT EXISTS (
  SELECT 1 FROM xxl_job_info WHERE job_group = @job_group
    AND executor_handler = 'residentIncomePaymentSelectionSessionBuildAsyncTask'
    AND (job_desc = 'S01-居民收益付款选单 session 构建异步任务' OR job_cron = '5/5 * * * * ?'));

INSERT INTO xxl_job_info (
  job_group, job_desc, author, executor_handler,
  executor_param, executor_route_strategy, executor_block_strategy, executor_timeout,
  executor_fail_retry_count, glue_type, trigger_status, add_time,
  update_time, glue_updatetime, job_cron)
SELECT
  @job_group AS job_group,
  'S01-居民收益付款选单 session 人工补偿' AS job_desc,
  'selection-executor' AS author,
  'residentIncomePaymentSelectionSessionBuildAsyncTask' AS executor_handler,
  '{"businessKey":"","maxTaskCount":1}' AS executor_param,
  'ROUND' AS executor_route_strategy,
  'SERIAL_EXECUTION' AS executor_block_strategy,
  0 AS executor_timeout,
  0 AS executor_fail_retry_count,
  'BEAN' AS glue_type,
  0 AS trigger_status,
  NOW() AS add_time,
  NOW() AS update_time,
  NOW() AS glue_updatetime,
  '0 0 0 1 1 ? 2099' AS job_cron
FROM DUAL WHERE @foreign_jobs = 0 AND NOT EXISTS (
  SELECT 1 FROM xxl_job_info WHERE job_group = @job_group
    AND executor_handler = 'residentIncomePaymentSelectionSessionBuildAsyncTask'
    AND (job_desc = 'S01-居民收益付款选单 session 人工补偿'));
