//! The data of the `demo` command.

pub mod sample_data;
