use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use tempfile::TempDir;
use xxl::Executor;

use crate::support::{Dialect, MockAdmin, wait_until};
use crate::{TestExecutor, build_settings};

/// Creates a data directory that contains the delivered run 1, and whose store is closed.
async fn create_used_directory() -> (MockAdmin, Arc<TempDir>) {
    let executor = TestExecutor::new().await;
    executor.console.trigger_job(1, "earlier").await;
    executor.admin.wait_for_result(1).await;
    let (admin, directory) = executor.stop().await;
    let wal = directory.path().join("runs.sqlite-wal");
    wait_until("the store is closed", async || (!wal.exists()).then_some(())).await;
    (admin, directory)
}

fn list_renamed_files(directory: &TempDir, suffix: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(directory.path()).unwrap().map(|entry| entry.unwrap().path());
    let is_matching_name = |name: &str| name.contains("/runs.damaged-") && name.ends_with(suffix);
    files.filter(|file| is_matching_name(file.to_str().unwrap())).collect()
}

/// Leaves a change in the `-wal` file, as a crash does, and returns the root page of `table`.
fn write_uncheckpointed_change(directory: &TempDir, table: &str) -> usize {
    let store = Connection::open(directory.path().join("runs.sqlite")).unwrap();
    store.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
    store.execute_batch("CREATE TABLE unrelated (id)").unwrap();
    let root = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
    store.query_row(root, [table], |row| row.get::<_, u16>(0)).unwrap().into()
}

#[tokio::test]
async fn corrupt_store_is_renamed_unmodified_and_replaced() {
    // Startup does not read the `line` table, so its corruption is detected by the first write.
    for corruption in ["header", "emptied", "run", "line"] {
        let (admin, directory) = create_used_directory().await;
        let page = write_uncheckpointed_change(
            &directory,
            if corruption == "line" { "line" } else { "run" },
        );
        let file = directory.path().join("runs.sqlite");
        let mut bytes = fs::read(&file).unwrap();
        match corruption {
            "header" => bytes[..100].fill(b'x'),
            "emptied" => bytes.clear(),
            _ => bytes[(page - 1) * 1024..page * 1024].fill(0xff),
        }
        fs::write(&file, &bytes).unwrap();
        let wal = fs::read(directory.path().join("runs.sqlite-wal")).unwrap();

        let executor = TestExecutor::start_with_admins(admin, &[], directory, &[]).await;
        executor.console.trigger_job(2, "later").await;
        assert_eq!(executor.admin.wait_for_result(2).await.0, 200);
        executor.wait_for_metric("xxl_journal_degraded 0").await;
        let executor = executor.restart(&[]).await;
        executor.wait_for_metric("xxl_journal_damaged_files 1").await;
        let log = executor.console.read_log(2).await;
        assert!(log.contains("accepted") && log.contains("result: success later"), "{log}");
        let read_renamed_file =
            |suffix| fs::read(&list_renamed_files(&executor.directory, suffix)[0]).unwrap();
        assert!(
            read_renamed_file(".sqlite") == bytes && read_renamed_file(".sqlite-wal") == wal,
            "{corruption}"
        );
        assert_eq!(list_renamed_files(&executor.directory, ".sqlite-shm").len(), 1, "{corruption}");
    }
}

#[tokio::test]
async fn store_with_newer_schema_version_is_rejected_and_not_renamed() {
    for is_only_in_the_wal in [false, true] {
        let (admin, directory) = create_used_directory().await;
        let store = Connection::open(directory.path().join("runs.sqlite")).unwrap();
        let keep_wal = DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE;
        store.set_db_config(keep_wal, is_only_in_the_wal).unwrap();
        store.execute_batch("PRAGMA user_version = 2; DROP TABLE run").unwrap();
        drop(store);
        wait_until("bind rejects the schema version", async || {
            let error =
                Executor::bind(&build_settings(&admin.url, &directory, &[]), []).await.err();
            format!("{:#}", error.unwrap())
                .contains("has schema version 2, but this release supports at most 1")
                .then_some(())
        })
        .await;
        assert!(list_renamed_files(&directory, "").is_empty());
    }
}

#[tokio::test]
async fn store_opened_after_startup_retains_runs_and_delivers_results() {
    let (_, directory) = create_used_directory().await;
    let store = Connection::open(directory.path().join("runs.sqlite")).unwrap();
    let lock_sql = "PRAGMA locking_mode = EXCLUSIVE; UPDATE run SET delivered = 0";
    store.execute_batch(lock_sql).unwrap();

    let executor =
        TestExecutor::start_with_admins(MockAdmin::start(Dialect::V2_3).await, &[], directory, &[])
            .await;
    executor.wait_for_metric("xxl_journal_degraded 1").await;
    executor.console.trigger_job(2, "from memory").await;
    assert_eq!(executor.admin.wait_for_result(2).await.0, 200);
    drop(store);
    assert_eq!(executor.admin.wait_for_result(1).await, (200, "earlier".into()));
    executor.wait_for_metric("xxl_journal_degraded 0").await;

    let executor = executor.restart(&[]).await;
    assert!(executor.console.read_log(1).await.contains("result: success earlier"));
    assert!(executor.console.read_log(2).await.contains("result: success from memory"));
}
