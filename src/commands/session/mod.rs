//! Session requests, shared by the `session` commands and the `/api/` routes. A request only
//! records the change and its task; the caller kicks the task after the commit.

mod adjust;
mod cancel;
mod common;
mod create;
mod list;
mod publication_state;
mod show;
mod text_table;
mod totals;

pub use self::adjust::{AdjustScopeRequest, adjust_scope};
pub use self::cancel::cancel_session;
pub use self::common::{
    RequestError, SessionChange, check_grants, find_current_task, require_session,
};
pub use self::create::{
    CreateSessionRequest, CreateSessionResult, create_session, require_rejected_order,
};
pub use self::list::{SessionList, list_sessions};
pub use self::publication_state::{PublicationState, is_adjusting, read_publication_state};
pub use self::show::{SessionView, show_session};
pub use self::totals::ItemTotal;
