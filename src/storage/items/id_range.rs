//! Reserves a contiguous range of item ids for a batch.
//!
//! The server assigns AUTO_INCREMENT values per statement, so concurrent batches would all insert
//! into the table's last page, causing latch contention and mid-page splits. A batch therefore
//! first inserts a few items as anchor rows, in one statement with a large
//! `auto_increment_increment`. The server never assigns the ids that it skipped between the anchor
//! rows, so the other items use them.

use crate::db::{Query, Sql, Statement};
use crate::domain::ids::{ItemId, SessionId};
use crate::domain::item::Item;
use crate::schema::catalog::TableId::Items;
use crate::schema::{MappedSchema, statement};

/// The number of anchor rows. Up to two gaps of ids stay unused, so more anchor rows waste fewer
/// ids.
const ANCHOR_COUNT: usize = 8;
const MAX_INCREMENT: usize = 65_535;

/// An item and its explicit id. With `None`, AUTO_INCREMENT assigns the id.
pub type NumberedItem<'a> = (Option<ItemId>, &'a Item);

pub struct IdRange {
    /// The distance between the indexes of consecutive anchor items.
    gap: usize,
    /// The server's `auto_increment_increment`. Ids between its multiples may belong to another
    /// primary.
    step: usize,
}

impl IdRange {
    /// `item_count` must be at least `ANCHOR_COUNT`. Returns `None` if AUTO_INCREMENT must assign
    /// all ids.
    pub fn plan_range<'a>(item_count: usize) -> Query<'a, Option<Self>> {
        // The result is 0 before MySQL 8.0.19, where the AUTO_INCREMENT counter may decrease after
        // a statement with a larger increment.
        let select = Sql::from_trusted(
            "SELECT 0 /*!80019 + @@auto_increment_increment */ /*M! + @@auto_increment_increment */",
        );
        Statement::new("items.id_step", select).fetch_one(move |row| {
            let gap = (item_count - 1) / (ANCHOR_COUNT - 1);
            let step = usize::try_from(row.read::<u64>()?)?;
            Ok(MAX_INCREMENT.checked_div(step).map(|max_gap| Self { gap: gap.min(max_gap), step }))
        })
    }

    pub fn select_anchor_rows<'a>(&self, items: &'a [Item]) -> [NumberedItem<'a>; ANCHOR_COUNT] {
        std::array::from_fn(|anchor_index| (None, &items[anchor_index * self.gap]))
    }

    /// Builds the replacement of the `INSERT` keyword for the anchor rows. MariaDB executes the
    /// first SQL comment and MySQL the second. The setting has statement scope, so it does not
    /// persist on a pooled connection.
    pub fn build_anchor_insert_prefix(&self) -> String {
        let setting = format!("auto_increment_increment = {}", self.gap * self.step);
        format!("/*M! SET STATEMENT {setting} FOR */ INSERT /*+ SET_VAR({setting}) */")
    }

    /// Reads the ids that the server assigned to the first and the last anchor row.
    pub fn find_anchor_ids<'a>(
        &self,
        platform: &MappedSchema,
        session: SessionId,
        items: &[Item],
    ) -> Query<'a, Vec<ItemId>> {
        let select = statement!(
            "items.posts",
            platform[Items],
            "SELECT {id} FROM {table} {index(session_id, diff_id)}
             WHERE {session_id} = :session AND {diff_id} IN (:first, :last) ORDER BY {id}",
            session,
            first = items[0].row.id,
            last = items[self.get_last_anchor_index()].row.id
        );
        select.fetch_column()
    }

    /// Returns the non-anchor items with their ids. The ids are `None` unless `anchor_ids` are at
    /// the expected distance, because a proxy may strip SQL comments and a trigger may assign ids.
    pub fn assign_ids_between_anchors<'a>(
        &self,
        anchor_ids: &[ItemId],
        items: &'a [Item],
    ) -> Vec<NumberedItem<'a>> {
        let compute_id = |first: ItemId, index: usize| ItemId(first.0 + (index * self.step) as i64);
        let first = match *anchor_ids {
            [first, last] if last == compute_id(first, self.get_last_anchor_index()) => Some(first),
            _ => None,
        };
        let numbered = items.iter().enumerate().filter_map(|(index, item)| match index {
            _ if index > self.get_last_anchor_index() => Some((None, item)),
            _ if index % self.gap == 0 => None,
            _ => Some((first.map(|first| compute_id(first, index)), item)),
        });
        numbered.collect()
    }

    fn get_last_anchor_index(&self) -> usize {
        (ANCHOR_COUNT - 1) * self.gap
    }
}
