//! The application against a real database server. Run with `scripts/test`.

mod address;
mod adjustments;
mod api;
mod build_gates;
mod commands;
mod compare;
mod diagnosis;
mod draft;
mod executor;
mod explain;
mod export;
mod fencing;
mod item_ids;
mod items;
mod java_takeover;
mod locks;
mod master_data;
mod master_data_formats;
mod migration;
mod operators;
mod outcomes;
mod parameter;
mod platform;
mod properties;
mod public_names;
mod recovery;
mod requests;
mod revise;
mod schema;
mod scripts;
mod selection;
mod server;
mod stored_progress;
#[path = "../support/mod.rs"]
mod support;
mod trial;
