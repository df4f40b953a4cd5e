//! Master data, which other platform services own. It is read from tables or from an HTTP service.

mod client;
mod lookup_results;
mod partner;
mod response;
mod source;
mod tables;

pub use self::client::{
    GrantKey, LookupEntry, LookupRequest, LookupResponse, MasterDataClient, MasterDataServiceError,
    PartnerLocator, Transport,
};
pub use self::lookup_results::LookupResults;
pub use self::partner::{PartnerRecord, parse_partner_config};
pub use self::source::{MasterData, RequestContext};
pub use self::tables::MasterDataTables;
pub use crate::storage::accounts::Account;
