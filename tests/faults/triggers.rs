//! The executor is killed repeatedly while it receives triggers at a high rate.

use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::sleep;

use crate::support::{Dialect, MockAdmin, ServeProcess, TestContext, read_env_number, wait_until};

#[tokio::test(flavor = "multi_thread")]
async fn each_accepted_trigger_gets_a_result_despite_repeated_kills() {
    let world = TestContext::new().await;
    let admin = MockAdmin::start(Dialect::V2_3).await;
    let mut server = ServeProcess::start(&world.url, &admin, &[]).await;
    let console = server.console.clone();
    let next_log_id = AtomicI64::new(0);
    let accepted = Mutex::new(Vec::new());
    let triggering = join_all((1..=8).map(async |job| {
        while let log_id @ ..5000 = next_log_id.fetch_add(1, Relaxed) {
            let param = ["", "{taskCode:'x'}", "{oops"][log_id as usize % 3];
            match console.try_trigger(log_id, param, json!({"jobId": job})).await {
                Some(reply) if reply["code"] == 200 => accepted.lock().unwrap().push(log_id),
                _ => sleep(Duration::from_millis(20)).await,
            }
        }
    }));
    let mut kill_count = 0;
    let fault_injection = async {
        let mut random = Rng::with_seed(read_env_number("SEED", 1));
        let mut threshold = 0;
        while threshold < 4700 {
            threshold += random.i64(100..300);
            wait_until("the trigger count reaches the threshold", async || {
                (next_log_id.load(Relaxed) >= threshold).then_some(())
            })
            .await;
            admin.state().is_down = random.bool();
            if random.bool() {
                server.kill_and_restart().await;
                kill_count += 1;
            }
        }
        admin.state().is_down = false;
    };
    tokio::join!(triggering, fault_injection);
    let accepted = accepted.into_inner().unwrap();
    println!("{} accepted, {kill_count} kills", accepted.len());
    assert!(accepted.len() > 2500 && kill_count >= 5);
    wait_until("every accepted trigger has a result", async || {
        accepted.iter().all(|id| admin.state().results.contains_key(id)).then_some(())
    })
    .await;
}
