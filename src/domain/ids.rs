//! One newtype per kind of id, so that the compiler rejects an account id passed as a station id.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};

/// The trait that every id type implements.
pub trait Id: Copy + FromStr {
    fn to_i64(self) -> i64;
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        pub struct $name(#[serde(deserialize_with = "deserialize_integer")] pub i64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl Id for $name {
            fn to_i64(self) -> i64 {
                self.0
            }
        }

        impl FromStr for $name {
            type Err = InvalidInteger;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                parse_integer(text).map(Self)
            }
        }
    )*};
}

ids! {
    SessionId,
    TaskId,
    ItemId,
    OperatorId,
    PartnerId,
    /// A project company.
    CompanyId,
    /// A payment order.
    OrderId,
    /// One line of a payment order.
    OrderBillId,
    /// A row of the ledger, which the platform calls a difference.
    DiffId,
    StationId,
    PartnerAccountId,
    PartnerBillId,
    SmallAccountId,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a 64-bit integer")]
pub struct InvalidInteger(String);

fn parse_integer(text: &str) -> Result<i64, InvalidInteger> {
    text.trim().parse().map_err(|_| InvalidInteger(text.into()))
}

/// Accepts a JSON number or string, because a JavaScript number cannot represent a 64-bit id.
pub fn deserialize_integer<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a 64-bit integer, as a number or a string")]
    enum NumberOrString {
        Number(i64),
        Text(String),
    }
    match NumberOrString::deserialize(deserializer)? {
        NumberOrString::Number(number) => Ok(number),
        NumberOrString::Text(text) => parse_integer(&text).map_err(de::Error::custom),
    }
}

pub fn deserialize_optional_integer<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<i64>, D::Error> {
    #[derive(Deserialize)]
    struct Number(#[serde(deserialize_with = "deserialize_integer")] i64);
    Ok(Option::<Number>::deserialize(deserializer)?.map(|number| number.0))
}
