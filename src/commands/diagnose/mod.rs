//! Reports the cause of a session's state and the recommended action, without writing.

mod advice;
mod evidence;
mod last_failure;
mod report;
mod session;

pub use self::advice::{Action, Symptom};
pub use self::report::Diagnosis;
pub use self::session::{diagnose_session, diagnose_task};
