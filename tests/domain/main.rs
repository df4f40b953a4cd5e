//! Unit tests and properties of the pure rules and the profile. They need no database.

mod properties;
mod resume_position;
mod task_state;
