//! A load balancer in front of two servers, so that a new connection can reach a different server.

use crate::cluster::Cluster;
use crate::support::{CommandOutput, assert_contains, build_command};

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_statement_survives_probes_that_reach_another_server() {
    let cluster = Cluster::start([0; 3], 1).await;
    let world = &cluster.get_primary().world;
    let proxy = &cluster.proxy;
    world.insert_ledger_row(1, "").await;
    let id = world.create_new_session(&[101]).await;
    let barrier = world.block_writes("INSERT ON selection_session_item", "TRUE").await;
    let mut scan = build_command(&proxy.url, &["run"]);
    let balancing = async {
        world.wait_for_blocked_write().await;
        proxy.route_to(&cluster.get_replica().world.url);
        // The watchdog closes a connection after two probes report it dead.
        proxy.wait_for_requests("watchdog", 3).await;
        proxy.route_to(&world.url);
        drop(barrier);
    };
    let (output, ()) =
        tokio::join!(CommandOutput::from_command(scan.env("LEASE_SECONDS", "3600")), balancing);
    assert!(!output.stderr.contains("resuming from"), "{output:?}");
    assert_contains(output.stdout, "success=1");
    assert_eq!(world.query_session(id, "status").await, "READY");
}
