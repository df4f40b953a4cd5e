//! Queries thousands of keys in one round trip.

use crate::db::{Query, ToSql};
use crate::domain::ids::Id;

/// The sparsest key set that is read as a range. Scanning to the next index entry costs a small
/// fraction of another index lookup.
const MAX_SPAN_PER_KEY: u64 = 16;
/// Far below the number of ranges at which MariaDB's optimizer stops using an index.
const KEYS_PER_STATEMENT: usize = 2000;

/// A sorted set of distinct integer keys.
pub struct KeySet(Vec<i64>);

/// The operator and operands of a predicate on the key column: `IN (...)` or `BETWEEN ... AND ...`.
#[derive(Clone, Copy)]
pub struct KeyCondition<'a> {
    keys: &'a [i64],
    is_range: bool,
}

impl ToSql for KeyCondition<'_> {
    fn write_sql(&self, out: &mut String) {
        out.push_str(&match self.keys {
            [first, .., last] if self.is_range => format!("BETWEEN {first} AND {last}"),
            keys => format!("IN ({})", keys.to_sql()),
        });
    }

    /// Always writes an `IN` list, because strings do not sort in numeric order.
    fn write_sql_as_string(&self, out: &mut String) {
        out.push_str("IN (");
        self.keys.write_sql_as_string(out);
        out.push(')');
    }
}

impl KeySet {
    pub fn contains(&self, key: impl Id) -> bool {
        self.0.binary_search(&key.to_i64()).is_ok()
    }

    /// Calls `select` once for each chunk of keys, and concatenates the rows of its queries.
    pub fn query_by_list<'a, T: Send + 'a>(
        &self,
        select: impl Fn(KeyCondition<'_>) -> Query<'a, Vec<T>>,
    ) -> Query<'a, Vec<T>> {
        let select_chunk = |keys: &[i64]| select(KeyCondition { keys, is_range: false });
        let lists = Query::all(self.0.chunks(KEYS_PER_STATEMENT).map(select_chunk));
        lists.map(|lists| lists.into_iter().flatten().collect())
    }

    /// Like [`Self::query_by_list`], but reads dense keys as one range, so the result may include
    /// rows of other keys in that range. Unsuitable for a table with many rows per key.
    pub fn query_by_range_or_list<'a, T: Send + 'a>(
        &self,
        select: impl Fn(KeyCondition<'_>) -> Query<'a, Vec<T>>,
    ) -> Query<'a, Vec<T>> {
        match self.0[..] {
            [first, .., last] if last.abs_diff(first) / MAX_SPAN_PER_KEY < self.0.len() as u64 => {
                select(KeyCondition { keys: &self.0, is_range: true })
            }
            _ => self.query_by_list(select),
        }
    }
}

impl<K: Id> FromIterator<K> for KeySet {
    fn from_iter<I: IntoIterator<Item = K>>(keys: I) -> Self {
        let mut keys: Vec<i64> = keys.into_iter().map(Id::to_i64).collect();
        keys.sort_unstable();
        keys.dedup();
        Self(keys)
    }
}
