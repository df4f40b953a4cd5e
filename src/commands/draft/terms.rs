//! Compares names and comments after reducing them to canonical terms. Words match only as a whole
//! or through the glossary: there is no stemming.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

/// Each entry has canonical terms, then their synonyms, abbreviations and Chinese equivalents.
const GLOSSARY: &str = "\
    account: acct acc 账户 帐户; account name: 户名 账户名 开户名; account no: 账号 帐号 卡号;
    active: 活动 活跃; algorithm: algo 算法; amount: amt money 金额; attempt: attempts 尝试;
    audit: 审核; available: avail 可用; bank: 银行; bank name: 开户行 开户银行; base: basic 基础 基本;
    before last: 上上; bill: bills 账单; block: blocked 阻断 拦截; build: 构建; business: biz 业务;
    calculated: calculable 可计算; not calculated: 不可计算; capacity: 容量; change: 变更;
    check: verify 校验 核对 校核; code: 编码 代码; company: companies corp 公司; composite: 复合;
    config: cfg conf setting 配置; count: cnt times 次数 数量; create: created creator 创建;
    current: cur curr 当前 本次 本期; current month: 当月 本月; cycle: 周期; data: payload 数据;
    default: 默认; delete: del deleted 删除; description: desc 描述 说明;
    diff: difference different differs mismatch ledger 差异 不一致 台账; effective: 生效;
    enabled: enable 启用; end: cutoff until to 截止 截至 结束 末; error: err 错误 异常;
    execute: exec run 执行; expire: expired expiry 过期 到期; factor: factors 因子;
    failure: fail failed 失败; farmer: resident 农户 居民; filing: 备案; final: 最终;
    financial: fin 财务; flag: is has 是否 标记 标识 标志; generated: 生成;
    grant: permission auth 授权 权限; half year: 半年 半年度; hard: 硬; hash: digest 哈希 摘要;
    heartbeat: 心跳; id: ids 编号 主键; info: 信息; initial: init 初始; item: items detail 明细;
    key: 键; last: prev previous 上; latest: newest 最新 最后一期; lease: 租约;
    link: mapping relation rel 映射 关联; lock: locks occupy occupation hold reservation 锁 锁定 占用;
    logical: logic 逻辑; max: 最大; message: msg 消息; method: way 方式; mode: 模式;
    month: monthly yearmonth ym mon period 账期 年月 月份 月度 月; name: 名称 姓名; next: 下次;
    no: num number; operator: user uid 操作人 操作员 用户; optimistic: 乐观; order: orders 单据;
    org: organization 机构 组织; paid: 已付 已支付; partner: 合作方; partner bill: 大单;
    partner account: 大单账户 大账户; payable: 可付款 可付 应付; payment: pay 付款 支付 付;
    payment order: 付款单; platform: 平台; pre: 预; priority: 优先级; project: proj 项目;
    published: 发布; quarter: quarterly 季度 季; reason: cause 原因; rejected: reject 驳回 不通过 拒绝;
    released: release 释放; remark: 备注; rent: 租金; reserved: 预占 预留; result: 结果; retained: 保留;
    retry: 重试; revise: 重提; round: 轮次; rule: rules 规则; scope: 范围; session: sessions 会话;
    share: 分享; small account: 小单账户 小账户; small bill: 小单; source: src origin 来源 源;
    split: 拆分 分流; start: begin from 起始 开始; station: stations plant 电站 站; status: state 状态;
    submit: 提交; supplementary: supplement 补付; target: 目标; task: tasks job 任务; tenant: 租户;
    time: at date gmt 时间; total: 总 累计; type: kind 类型; unlimited: 不限制 不限;
    update: updated updater modify modified changed 更新 修改; version: ver 版本号 版本;
    year: yearly annual 年度 年; : the of 的 已 所有";

static CANONICAL_TERMS: LazyLock<HashMap<&str, &str>> = LazyLock::new(|| {
    let entries = GLOSSARY.split(';').filter_map(|entry| entry.split_once(':'));
    let pairs = entries
        .flat_map(|(canonical, words)| words.split_whitespace().map(move |word| (word, canonical)));
    pairs.collect()
});
const MAX_CHINESE_WORD_LENGTH: usize = 4;
/// Represents any Chinese text that the glossary lacks.
const UNKNOWN_TERM: &str = "…";
/// A name means the same with or without these.
const OPTIONAL_TERMS: &str = "flag json code id org platform";
/// So many names have these that sharing one is no evidence.
const GENERIC_TERMS: &str = "flag json code id time …";
/// Terms of the columns that frameworks add to every table.
const FRAMEWORK_TERMS: &str = "tenant create update delete remark dept revision";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    None,
    /// They share a term.
    Partial,
    /// One has all the terms of the other, and more.
    Subset,
    Equivalent,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(BTreeSet<String>);

fn is_listed(term: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == term)
}

impl Terms {
    pub fn parse(text: &str) -> Self {
        let mut terms = Self::default();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            let (word, remainder) = rest.split_at(measure_first_word(rest));
            let word = word.to_lowercase();
            let canonical = match CANONICAL_TERMS.get(word.as_str()) {
                Some(canonical) => canonical,
                None if first.is_ascii_alphabetic() => word.as_str(),
                None if first.is_alphabetic() => UNKNOWN_TERM,
                None => "",
            };
            terms.0.extend(canonical.split_whitespace().map(String::from));
            rest = remainder;
        }
        // A row's update time is always that of its last update.
        if terms.contains_any("update") {
            terms.0.remove("last");
        }
        terms
    }

    /// Parses the part of a comment that names its column, without the explanation that follows.
    pub fn parse_comment(comment: &str) -> Self {
        let is_delimiter =
            |character: char| character.is_ascii_digit() || "(（:：,，;；。".contains(character);
        Self::parse(comment.split(is_delimiter).next().unwrap_or_default())
    }

    /// `list` is separated by spaces, here and in [`Self::contains_only`].
    pub fn contains_any(&self, list: &str) -> bool {
        self.0.iter().any(|term| is_listed(term, list))
    }

    pub fn contains_only(&self, list: &str) -> bool {
        self.0.iter().all(|term| is_listed(term, list))
    }

    pub fn is_framework_column(&self) -> bool {
        self.contains_any(FRAMEWORK_TERMS)
    }

    /// `implied_terms` are redundant in the context, as "lock" is in the lock table.
    pub fn compare(&self, other: &Self, implied_terms: &str) -> Similarity {
        let is_optional =
            |term: &String| is_listed(term, OPTIONAL_TERMS) || is_listed(term, implied_terms);
        if self.0.intersection(&other.0).all(|term| is_listed(term, GENERIC_TERMS)) {
            Similarity::None
        } else if !self.0.is_subset(&other.0) && !other.0.is_subset(&self.0) {
            Similarity::Partial
        } else if self.0.symmetric_difference(&other.0).all(is_optional) {
            Similarity::Equivalent
        } else {
            Similarity::Subset
        }
    }
}

/// Returns the length in bytes of the first English word, in snake or camel case, or of the longest
/// Chinese glossary word. Otherwise it is the length of the first character.
fn measure_first_word(text: &str) -> usize {
    if text.starts_with(|first: char| first.is_ascii_alphabetic()) {
        let is_boundary = |pair: &[u8]| {
            !pair[1].is_ascii_alphabetic()
                || (pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
        };
        return text
            .as_bytes()
            .windows(2)
            .position(is_boundary)
            .map_or(text.len(), |last| last + 1);
    }
    let lengths = text.char_indices().map(|(index, character)| index + character.len_utf8());
    let known = lengths
        .take(MAX_CHINESE_WORD_LENGTH)
        .filter(|length| CANONICAL_TERMS.contains_key(&text[..*length]));
    known.last().unwrap_or_else(|| text.ceil_char_boundary(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_compared_by_whole_words_and_the_glossary() {
        for (logical_name, text, expected) in [
            ("current_payment_amount", "curPayAmt", Similarity::Equivalent),
            ("hard_block_flag", "is_hard_blocked", Similarity::Equivalent),
            ("lock_status", "state", Similarity::Equivalent),
            ("retry_count", "重试次数（含首次）", Similarity::Equivalent),
            ("station_id", "partner_station_id", Similarity::Subset),
            ("station_id", "id", Similarity::None),
            ("operator_id", "operation_id", Similarity::None),
            ("active_revise_key", "active_revision_key", Similarity::Partial),
            ("LAST_MONTH", "上上月", Similarity::Subset),
        ] {
            let actual = Terms::parse(logical_name).compare(&Terms::parse_comment(text), "lock");
            assert_eq!(actual, expected, "{logical_name} and {text}");
        }
    }
}
