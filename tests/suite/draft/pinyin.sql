-- The further columns, keys and values of the platform that pinyin.rs makes, before any renaming.

ALTER TABLE fi_monthly_income_difference
  ADD nhxm VARCHAR(32) NULL COMMENT '农户姓名',
  ADD sfsc CHAR(1) NOT NULL DEFAULT 'N' COMMENT '是否删除',
  COMMENT '月度收益差异台账';
UPDATE fi_monthly_income_difference SET nhxm = CONCAT('王示例', id MOD 97), paid_amount = id MOD 7,
  supplementary_flag = id MOD 11 = 0, farmer_account_different = id MOD 13 = 0,
  sfsc = IF(id MOD 50 = 0, 'Y', 'N');

UPDATE fi_resident_income_payment_lock SET bill_yearmonth = REPLACE(bill_yearmonth, '-', ''),
  lock_status = FIELD(lock_status, 'RESERVED', 'ACTIVE', 'RELEASED');
ALTER TABLE fi_resident_income_payment_lock
  MODIFY bill_yearmonth CHAR(6) NOT NULL,
  MODIFY lock_status TINYINT NOT NULL,
  ADD sfsc CHAR(1) NOT NULL DEFAULT 'N' COMMENT '是否删除',
  COMMENT '付款占用';

UPDATE fi_resident_income_payment_order SET status = 'BH';

ALTER TABLE fi_resident_income_payment_order_bill ADD skr VARCHAR(32) NULL COMMENT '收款人';
UPDATE fi_resident_income_payment_order_bill SET skr = CONCAT('李示例', id), cycle_status = 'Y';

ALTER TABLE fi_async_task ADD yybm VARCHAR(16) NOT NULL COMMENT '应用编码';

ALTER TABLE selection_session
  ADD yybm VARCHAR(16) NOT NULL COMMENT '应用编码',
  ADD sfsc CHAR(1) NOT NULL DEFAULT 'N' COMMENT '是否删除';

ALTER TABLE selection_session_item
  MODIFY id BIGINT NOT NULL,
  ADD nhxm VARCHAR(32) NULL COMMENT '农户姓名',
  ADD czr BIGINT NOT NULL COMMENT '操作人',
  ADD xsny VARCHAR(16) NOT NULL COMMENT '显示年月',
  ADD sfsc CHAR(1) NOT NULL DEFAULT 'N' COMMENT '是否删除';

ALTER TABLE selection_session_project_account ADD lhh VARCHAR(16) NULL COMMENT '联行号';
ALTER TABLE md_project_account ADD lhh VARCHAR(16) NULL COMMENT '联行号', COMMENT '项目公司账户';
UPDATE md_project_account SET lhh = CONCAT('102100099', project_company_id),
  account_no = CONCAT('6222020200112', project_company_id);
