//! Snowflake ids in the MyBatis-Plus layout: a 41-bit millisecond timestamp, a 10-bit node id and a
//! 12-bit sequence number.

use std::sync::atomic::{AtomicI64, Ordering};

const EPOCH_MILLIS: i64 = 1_288_834_974_657;
const SEQUENCE_BITS: u32 = 12;
const NODE_BITS: u32 = 10;
pub const MAX_NODE: u16 = (1 << NODE_BITS) - 1;

#[derive(Debug)]
pub struct SnowflakeGenerator {
    node: u16,
    /// The timestamp and sequence number of the next id, packed into one integer. It is monotonic
    /// even if the system clock moves backwards.
    next_counter: AtomicI64,
}

impl SnowflakeGenerator {
    /// Chooses a random node id if `node` is `None`.
    pub fn new(node: Option<u16>) -> Self {
        Self {
            node: node.unwrap_or_else(|| fastrand::u16(..=MAX_NODE)),
            next_counter: AtomicI64::new(0),
        }
    }

    /// Generates `count` ascending ids. If the sequence number overflows, it carries into the
    /// timestamp.
    pub fn generate_ids(&self, count: usize) -> impl Iterator<Item = i64> + use<> {
        let now = (chrono::Utc::now().timestamp_millis() - EPOCH_MILLIS) << SEQUENCE_BITS;
        self.next_counter.fetch_max(now, Ordering::Relaxed);
        let first = self.next_counter.fetch_add(count as i64, Ordering::Relaxed);
        let node = i64::from(self.node);
        (first..first + count as i64).map(move |counter| {
            let millis = counter >> SEQUENCE_BITS;
            let sequence = counter % (1 << SEQUENCE_BITS);
            ((millis << NODE_BITS | node) << SEQUENCE_BITS) | sequence
        })
    }
}
