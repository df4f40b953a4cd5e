//! Checks whether an installation is usable, without writing to it.

mod installation;
mod server_checks;

pub use self::installation::{DoctorReport, check_installation};
pub use self::server_checks::require_usable;
