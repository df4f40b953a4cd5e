//! The XXL handler, and the routes that share its port.

pub mod api;
pub mod handler;
pub mod master_data_transport;
pub mod probes;
