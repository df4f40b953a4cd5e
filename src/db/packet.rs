//! Divides statements into requests that fit the connection's `max_allowed_packet`. The server
//! closes a connection that sends a larger one.

use std::borrow::Cow;

use super::error::DbError;
use super::query::Statement;
use super::sql::SqlValue;

/// The size of the command byte plus the fixed fields of `COM_STMT_EXECUTE`.
const HEADER_BYTES: usize = 32;
const STATEMENT_SEPARATOR: &str = ";\n";

/// A connection's `max_allowed_packet`, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct PacketLimit(pub(super) usize);

/// The SQL text that is sent in one round trip.
#[derive(Default)]
pub(super) struct PacketRequest {
    pub text: String,
    /// For each statement in `text`, the index of its source statement in the query. The parts of a
    /// split statement share one index.
    pub statement_indexes: Vec<usize>,
}

impl PacketLimit {
    /// Fails if a request of `byte_count` bytes exceeds the limit. `subject` names the request in
    /// the error.
    pub fn check_size(self, byte_count: usize, subject: &str) -> Result<(), DbError> {
        if self.allows_size(byte_count) {
            return Ok(());
        }
        Err(DbError::PacketTooLarge {
            subject: subject.into(),
            byte_count: byte_count + HEADER_BYTES,
            limit: self.0,
        })
    }

    fn allows_size(self, byte_count: usize) -> bool {
        byte_count + HEADER_BYTES <= self.0
    }

    /// Packs `statements` into the fewest requests that preserve their order.
    pub(super) fn build_requests(
        self,
        statements: &[Statement],
    ) -> Result<Vec<PacketRequest>, DbError> {
        let mut requests = Vec::new();
        let mut request = PacketRequest::default();
        for (index, statement) in statements.iter().enumerate() {
            for text in self.split_statement(statement)? {
                if !request.text.is_empty() {
                    request.text.push_str(STATEMENT_SEPARATOR);
                    if !self.allows_size(request.text.len() + text.len()) {
                        request.text.truncate(request.text.len() - STATEMENT_SEPARATOR.len());
                        requests.push(std::mem::take(&mut request));
                    }
                }
                request.text.push_str(&text);
                request.statement_indexes.push(index);
            }
        }
        requests.push(request);
        Ok(requests)
    }

    /// Returns the text of `statement` if it is within the limit, or else one statement for each
    /// chunk of its element list.
    fn split_statement(self, statement: &Statement) -> Result<Vec<Cow<'_, str>>, DbError> {
        let Statement { text, error_context: about, element_offsets, .. } = statement;
        if self.allows_size(text.len()) || element_offsets.is_empty() {
            self.check_size(text.len(), about)?;
            return Ok(vec![text.into()]);
        }
        let prefix = &text[..element_offsets[0]];
        let ends = element_offsets[1..].iter().map(|offset| offset - 1).chain([text.len()]);
        let mut parts = Vec::<Cow<'_, str>>::new();
        for (start, end) in element_offsets.iter().zip(ends) {
            let element = &text[*start..end];
            self.check_size(prefix.len() + element.len(), about)?;
            match parts.last_mut() {
                Some(part) if self.allows_size(part.len() + 1 + element.len()) => {
                    part.to_mut().extend([",", element]);
                }
                _ => parts.push([prefix, element].concat().into()),
            }
        }
        Ok(parts)
    }
}

/// Returns an upper bound on the encoded size of `value` in `COM_STMT_EXECUTE`, in bytes.
pub(super) fn estimate_parameter_size(value: &SqlValue<'_>) -> usize {
    // The overhead covers the type code, the NULL bit, and either the length prefix or the integer.
    const OVERHEAD_BYTES: usize = 12;
    OVERHEAD_BYTES
        + match value {
            SqlValue::Null | SqlValue::Signed(_) | SqlValue::Unsigned(_) => 0,
            SqlValue::Decimal(text) | SqlValue::Text(text) => text.len(),
            SqlValue::Bytes(bytes) => bytes.len(),
        }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::db::{Sql, ToSql};

    #[test]
    fn requests_fit_the_limit_and_keep_every_element_in_order() {
        let statements = [
            Statement::new("a", Sql::from_trusted("DO 0")),
            Statement::from_list("b", "SELECT", 0..200, |number, text| number.write_sql(text)),
            Statement::new("c", Sql::from_trusted("DO 1")),
        ];
        for limit in 80..900 {
            let mut elements = Vec::new();
            let mut indexes = Vec::new();
            for request in PacketLimit(limit).build_requests(&statements).unwrap() {
                assert!(request.text.len() + HEADER_BYTES <= limit);
                let texts = Vec::from_iter(request.text.split(STATEMENT_SEPARATOR));
                assert_eq!(texts.len(), request.statement_indexes.len());
                let lists = texts.iter().filter_map(|text| Some(text.split_once("SELECT ")?.1));
                let numbers = lists.flat_map(|list| list.split(','));
                elements.extend(numbers.map(|number| number.parse::<i32>().unwrap()));
                indexes.extend(request.statement_indexes);
            }
            indexes.dedup();
            assert_eq!(elements, Vec::from_iter(0..200));
            assert_eq!(indexes, [0, 1, 2]);
        }
    }
}
