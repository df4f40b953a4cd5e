//! Parsers for ids on the command line.

use std::str::FromStr;

use crate::domain::identity::{TASK_SCENE, split_business_key};
use crate::domain::ids::{CompanyId, InvalidInteger, PartnerId, SessionId};

/// The type alias stops clap from treating the `Vec` as a repeated flag.
pub type CompanyIds = Vec<CompanyId>;
pub type PartnerIds = Vec<PartnerId>;

pub fn parse_id_list<T: FromStr>(text: &str) -> Result<Vec<T>, T::Err> {
    let ids =
        text.trim().trim_matches(['[', ']']).split([',', '，', '、', ';', ' ', '\t', '\r', '\n']);
    ids.filter(|id| !id.is_empty()).map(str::parse).collect()
}

/// Parses a session id or a business key, which is how alerts and logs identify a session.
pub fn parse_session_id(text: &str) -> Result<SessionId, InvalidInteger> {
    match split_business_key(text.trim()) {
        (TASK_SCENE, id) => id.parse(),
        _ => text.trim().parse(),
    }
}
