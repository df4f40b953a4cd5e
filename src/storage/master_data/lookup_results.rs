//! Lookup results that are accessible only by key.

use std::hash::Hash;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use serde::Serialize;

/// Has no iterator, so that a caller cannot match keys to values by position or overlook a missing
/// key.
#[derive(Debug)]
pub struct LookupResults<K, V>(FxHashMap<K, V>);

impl<K: Eq + Hash + Serialize, V> LookupResults<K, V> {
    pub fn get(&self, key: &K) -> Result<&V> {
        let format_error =
            || format!("incomplete response: no value for key {}", serde_json::json!(key));
        self.0.get(key).with_context(format_error)
    }
}

impl<K: Eq + Hash, V> FromIterator<(K, V)> for LookupResults<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().collect())
    }
}
