//! Builds the work sets of payment selection sessions, as an XXL-Job executor.
//!
//! Each layer imports only the layers below it, which `tests/suite/layers.rs` verifies:
//!
//! | Layer | Responsibility |
//! |---|---|
//! | [`cli`] | The command line |
//! | [`server`] | The XXL handler, the session API and the probes |
//! | [`commands`] | The operators' commands, such as `compare`, `doctor` and `session create` |
//! | [`worker`] | Claims tasks and records the outcome of each attempt |
//! | [`builder`] | Plans, writes and publishes the work set of one session |
//! | [`storage`] | SQL statements and master-data lookups |
//! | [`schema`] | Maps the profile to the live schema, and validates both |
//! | [`db`] | Connections, transactions and connection settings |
//! | [`domain`] | Pure business rules |
//!
//! The library exists for the binary, its tests and its benchmarks. It is not a stable interface.

// `eprintln!` and `println!` panic on a closed or full stream: use `cli::stderr` and `cli::output`.
#![deny(clippy::print_stderr, clippy::print_stdout)]

pub mod builder;
pub mod cli;
pub mod commands;
pub mod db;
pub mod domain;
pub mod schema;
pub mod server;
pub mod storage;
pub mod worker;
