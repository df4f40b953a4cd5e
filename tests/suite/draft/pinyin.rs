//! An invented platform whose names say nothing in English: they are the initials of its comments.

use selection_executor::schema::profile::{ColumnMapping, Profile};

use crate::support::TestContext;

pub const PROFILE: &str = include_str!("pinyin.toml");

const COMMENTS: [(&str, &str); 23] = [
    ("fxny", "分享年月"),
    ("hzfdz_id", "合作方电站ID"),
    ("ddzh_id", "大单账户ID"),
    ("xd_id", "小单ID"),
    ("xdzh_id", "小单账户ID"),
    ("sfbf", "是否补付：0否 1是"),
    ("nhzh_cy", "农户账户是否一致"),
    ("yfje", "已付金额（元）"),
    ("gxsj", "更新时间"),
    ("zt", "状态：1-预占，2-生效，3-已释放"),
    ("shzt", "审核状态"),
    ("jzny", "付款截止年月"),
    ("zqsm", "周期说明"),
    ("czr", "操作人"),
    ("ksny", "开始年月"),
    ("jsny", "结束年月"),
    ("zdyy", "不可提交原因"),
    ("csfl", "初始分类"),
    ("zzfl", "最终分类"),
    ("hm", "户名"),
    ("khh", "开户行"),
    ("zh", "账号"),
    ("sfqy", "是否启用"),
];

/// Creates the sample on that platform, with its correct profile in force and no session yet.
pub async fn create_world() -> TestContext {
    let mut world = TestContext::with_sample([40, 80, 20]).await;
    world.execute_sql(include_str!("pinyin.sql")).await;
    for (table, entry) in Profile::parse(PROFILE).unwrap().tables {
        let definition = world.query_row(format!("SHOW CREATE TABLE {table}")).await;
        let change = |ours: &str, theirs: &str| {
            let start = format!("  `{ours}`");
            let kind = definition.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
            let (_, comment) = COMMENTS.iter().find(|(name, _)| *name == theirs).unwrap();
            format!("CHANGE {ours} {theirs} {} COMMENT '{comment}'", kind.trim_end_matches(','))
        };
        let changes = entry.columns.iter().map(|(ours, mapping)| match &mapping.value {
            ColumnMapping::Named(theirs) => change(ours, theirs),
            _ => format!("DROP {ours}"),
        });
        let renaming = entry.name.map(|name| format!("RENAME {}", name.value));
        let changes: Vec<_> = changes.chain(renaming).collect();
        world.execute_sql(format!("ALTER TABLE {table} {}", changes.join(", "))).await;
    }
    world.restart_with_profile(PROFILE).await;
    world
}
