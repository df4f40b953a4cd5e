//! Rule scripts: four optional Rhai hooks that override results of the built-in rules.
//!
//! Nothing here does I/O. `compile` validates a script and calls its hooks in the sandbox that
//! `engine` defines. `hooks` builds each hook's input, and `output` validates its result. `usage`
//! determines which input columns a hook can read, so that callers read only those from master data
//! and cache results by them.

mod compile;
mod engine;
mod hooks;
mod output;
mod usage;
mod value;

pub use self::compile::{Hook, MAX_SCRIPT_BYTES, Script, ScriptError};
pub use self::hooks::{
    CYCLE_KEYS, CycleInput, ItemDecision, ItemInput, PartnerInput, PublicationDecision,
    PublicationInput, ScriptBlockReason,
};
pub use self::output::{OutputSchema, Overrides};
pub use self::usage::ColumnSet;
pub use self::value::{NotAnInteger, Scalar, ScalarType, ScriptRecord};
