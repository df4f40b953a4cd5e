//! Billing months and calendar periods.

use std::fmt;
use std::str::FromStr;

use chrono::{Datelike, NaiveDateTime};
use serde::{Deserialize, Serialize};

/// A calendar month. It takes three bytes without padding, because a build stores one for each of
/// millions of items.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Month {
    century: u8,
    year: u8,
    month: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum MonthError {
    #[error("{0:?} is not a month of the form {1}")]
    WrongFormat(String, MonthFormat),
    #[error("{0:?} is not a month: expected a year and a month, such as 2026-07")]
    Unrecognized(String),
}

/// A calendar period, by its length in months.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Period {
    Month = 1,
    Quarter = 3,
    HalfYear = 6,
    Year = 12,
}

impl Month {
    pub fn new(year: u32, month: u32) -> Option<Self> {
        ((1000..=9999).contains(&year) && (1..=12).contains(&month))
            .then(|| Self::from_index(year * 12 + month - 1))
    }

    pub fn from_datetime(time: NaiveDateTime) -> Option<Self> {
        Self::new(time.year().try_into().ok()?, time.month())
    }

    /// Returns the last month of the latest `period` that ended before this month.
    pub fn get_previous_period_end(self, period: Period) -> Self {
        let length = period as u32;
        Self::from_index(self.to_index() / length * length - 1)
    }

    /// `None` if the result is outside the years 1000 to 9999.
    pub fn add_months(self, count: i64) -> Option<Self> {
        let index = u32::try_from(i64::from(self.to_index()).checked_add(count)?).ok()?;
        Self::new(index / 12, index % 12 + 1)
    }

    /// Accepts every [`MonthFormat`], and every form that [`FromStr`] accepts.
    pub fn parse_any_format(text: &str) -> Option<Self> {
        text.parse().or_else(|_| MonthFormat::Date.parse_month(text.trim())).ok()
    }

    /// Returns the number of months since the start of year 0.
    pub(super) fn to_index(self) -> u32 {
        (u32::from(self.century) * 100 + u32::from(self.year)) * 12 + u32::from(self.month) - 1
    }

    fn from_index(index: u32) -> Self {
        let year = index / 12;
        let month = index % 12 + 1;
        Self { century: (year / 100) as u8, year: (year % 100) as u8, month: month as u8 }
    }
}

/// The format of a table's month columns.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    strum::Display,
    strum::EnumString,
    strum::VariantArray,
)]
pub enum MonthFormat {
    #[default]
    #[strum(serialize = "yyyy-MM")]
    Dashed,
    #[strum(serialize = "yyyyMM")]
    Compact,
    /// The first day of the month.
    #[strum(serialize = "date")]
    Date,
}

impl MonthFormat {
    /// Accepts only this exact format, because SQL compares stored months without normalizing them.
    pub fn parse_month(self, text: &str) -> Result<Month, MonthError> {
        let parts = match self {
            Self::Dashed => text.split_once('-'),
            Self::Compact => text.split_at_checked(4),
            Self::Date => {
                let (day, time) = text.split_once(' ').unwrap_or((text, ""));
                let is_midnight = time.bytes().all(|byte| b"0:.".contains(&byte));
                day.strip_suffix("-01")
                    .filter(|_| is_midnight)
                    .and_then(|rest| rest.split_once('-'))
            }
        };
        parts
            .filter(|(year, month)| year.len() == 4 && month.len() == 2)
            .and_then(|(year, month)| Month::new(parse_digits(year)?, parse_digits(month)?))
            .ok_or_else(|| MonthError::WrongFormat(text.into(), self))
    }

    /// Formats `stored` as `yyyy-MM` for display, or returns it unchanged if it is invalid.
    pub fn normalize_month(self, stored: String) -> String {
        self.parse_month(&stored).map_or(stored, String::from)
    }

    pub fn format_month(self, month: Month) -> String {
        let dashed = String::from(month);
        match self {
            Self::Dashed => dashed,
            Self::Compact => dashed.replace('-', ""),
            Self::Date => dashed + "-01",
        }
    }
}

fn parse_digits(text: &str) -> Option<u32> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
}

/// Parses user input: `2026-07`, `2026-7`, `202607`, `2026/07`, `2026年7月`.
impl FromStr for Month {
    type Err = MonthError;

    fn from_str(text: &str) -> Result<Self, MonthError> {
        let trimmed = text.trim().trim_end_matches('月');
        let split_compact = || trimmed.split_at_checked(4).filter(|(_, month)| month.len() == 2);
        (trimmed.split_once(['-', '/', '.', '年']).or_else(split_compact))
            .and_then(|(year, month)| {
                Self::new(parse_digits(year.trim())?, parse_digits(month.trim())?)
            })
            .ok_or_else(|| MonthError::Unrecognized(text.into()))
    }
}

impl TryFrom<String> for Month {
    type Error = MonthError;

    fn try_from(text: String) -> Result<Self, MonthError> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(Month { century, year, month }: Month) -> Self {
        let [a, b, c, d, e, f] =
            [century / 10, century % 10, year / 10, year % 10, month / 10, month % 10]
                .map(|digit| char::from(b'0' + digit));
        [a, b, c, d, '-', e, f].iter().collect()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from(*self))
    }
}

impl fmt::Debug for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn from_str_accepts_common_input_formats() {
        for text in ["2026-07", "2026-7", "202607", "2026/07", " 2026.7 ", "2026年7月"] {
            assert_eq!(text.parse::<Month>().unwrap().to_string(), "2026-07");
        }
        for text in ["2026-13", "2026-0", "20267", "26-07", "07/2026", "2026-07-01", "2026-+7", ""]
        {
            assert_eq!(text.parse::<Month>(), Err(MonthError::Unrecognized(text.into())));
        }
    }

    #[test]
    fn month_format_rejects_other_formats() {
        let july = Month::new(2026, 7).unwrap();
        let formats = [MonthFormat::Dashed, MonthFormat::Compact, MonthFormat::Date];
        for (output_format, input_format) in itertools::iproduct!(formats, formats) {
            assert_eq!(
                input_format.parse_month(&output_format.format_month(july)).ok(),
                (output_format == input_format).then_some(july)
            );
        }
        assert!(MonthFormat::Dashed.parse_month("2026-7").is_err());
        assert!(MonthFormat::Date.parse_month("2026-07-02").is_err());
        assert_eq!(MonthFormat::Date.parse_month("2026-07-01 00:00:00.000"), Ok(july));
    }

    #[test]
    fn previous_period_end_excludes_the_current_period() {
        let list_period_ends = |base: &str| {
            [Period::Month, Period::Quarter, Period::HalfYear, Period::Year].map(|period| {
                base.parse::<Month>().unwrap().get_previous_period_end(period).to_string()
            })
        };
        assert_eq!(list_period_ends("2027-01"), ["2026-12"; 4]);
        assert_eq!(list_period_ends("2026-06"), ["2026-05", "2026-03", "2025-12", "2025-12"]);
        assert_eq!(list_period_ends("2026-12"), ["2026-11", "2026-09", "2026-06", "2025-12"]);
    }
}
