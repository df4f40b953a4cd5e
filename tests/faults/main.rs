//! Executor processes against dedicated database servers, which the tests kill, demote and
//! misconfigure. For a long run of seeded random faults:
//!
//! ```sh
//! FAULTS=1000 SEED=2 scripts/test --test faults random -- --nocapture
//! ```

mod cluster;
mod limits;
mod load_balancer;
mod random;
mod scenarios;
mod settings;
#[path = "../support/mod.rs"]
mod support;
mod switch_over;
mod triggers;
