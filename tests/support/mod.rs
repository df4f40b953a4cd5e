//! Real databases, processes and sockets for the tests and the benchmark.
#![allow(dead_code, unused_imports)]

mod context;
mod custom_schema;
mod database;
mod interceptor;
#[path = "../../examples/master_data_service.rs"]
mod master_data_service;
mod snapshot;

mod process;
mod proxy;
mod scripted;
mod service;

#[path = "../../xxl/tests/support/mod.rs"]
mod xxl_admin;

pub use context::{RunHandle, TestContext, build_worker_settings};
pub use custom_schema::{CustomSchema, to_custom_schema_id};
pub use database::{
    TestDatabase, WriteBarrier, build_connect_options, build_number_table, create_pool,
};
pub use interceptor::intercept_master_data;
pub use process::{
    API_TOKEN, ChildProcess, CommandOutput, ServeProcess, build_command, find_free_port,
};
pub use proxy::Proxy;
pub use scripted::{build_scripted_profile, build_unscripted_profile};
pub use service::{MASTER_DATA_TOKEN, MockMasterDataService};
pub use snapshot::DatabaseSnapshot;
pub use xxl_admin::{Dialect, MockAdmin, MockConsole, TOKEN, serve_router, wait_until};

pub fn read_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Computes the hex digest in Rust, because MySQL 9.6 has no `MD5()`.
pub fn compute_md5(text: &str) -> String {
    hex::encode(<md5::Md5 as md5::Digest>::digest(text))
}

#[track_caller]
pub fn assert_contains(text: impl ToString, fragment: &str) {
    let text = text.to_string();
    assert!(text.contains(fragment), "expected {fragment:?} in:\n{text}");
}

/// Asserts that `output` contains no DDL. The executor must never advise altering a platform table.
#[track_caller]
pub fn assert_no_advice_to_alter(output: impl ToString) {
    let output = output.to_string();
    for ddl in ["ALTER TABLE", "CREATE TABLE", "ADD COLUMN", "MODIFY "] {
        assert!(!output.to_uppercase().contains(ddl), "{ddl} in:\n{output}");
    }
}
