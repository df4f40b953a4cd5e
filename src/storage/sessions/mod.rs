//! Session queries: reads in `read`, worker writes in `lease`, request writes in `requests`, and
//! the transition to READY, which both perform, in `publication`.

mod lease;
mod publication;
mod read;
mod requests;

pub use self::lease::*;
pub use self::publication::{NewScope, PublicationUpdate};
pub use self::read::*;
pub use self::requests::*;
