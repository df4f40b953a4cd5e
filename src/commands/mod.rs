//! The operators' commands, independent of the command line and of HTTP.

pub mod check;
pub mod compare;
pub mod demo;
pub mod diagnose;
pub mod doctor;
pub mod draft;
pub mod explain;
pub mod export;
pub mod output_file;
pub mod session;
