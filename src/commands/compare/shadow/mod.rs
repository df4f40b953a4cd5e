//! A live trial beside the Java job. A run claims nothing and writes nothing to the database: it
//! compares the sessions that have newly become READY, and fails unless each is EQUAL or SKIPPED.

mod record;
mod run;

pub use self::run::Shadow;
