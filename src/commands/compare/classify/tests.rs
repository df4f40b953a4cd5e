use chrono::{NaiveDateTime, TimeDelta};

use super::*;
use crate::commands::compare::difference::Cause::*;
use crate::commands::compare::difference::RowClass::*;
use crate::domain::ids::StationId;
use crate::domain::month::Month;
use crate::storage::ledger::RowVersion;

/// A row that both sides have and whose sources are unchanged. The build began at hour 0.
struct Input {
    session: SessionFacts,
    row: RowFacts<'static>,
    collision: Option<Dating>,
}

fn make_time(hour: i64) -> Option<NaiveDateTime> {
    Some(NaiveDateTime::default() + TimeDelta::hours(hour))
}

fn make_column(origin: &'static Origin) -> ColumnFacts<'static> {
    let column = format!("{origin:?}");
    let difference = ColumnDifference { column, stored: None, ours: None, is_ignored: false };
    ColumnFacts { difference, origins: std::slice::from_ref(origin) }
}

impl Input {
    fn differing_in(origins: &'static [Origin]) -> Self {
        let month = Month::new(2026, 1).unwrap();
        let item = Some(ItemFacts { station_month: (StationId(1), month), block: None });
        let updated_at = make_time(-24);
        let session = SessionFacts {
            ledger_has_update_time: true,
            time_resolution: TimeDelta::seconds(1),
            ..SessionFacts::default()
        };
        let row = RowFacts {
            stored: item,
            planned: item,
            recorded: RecordedSources {
                ledger_version: Some(1),
                ledger_updated_at: updated_at,
                ..RecordedSources::default()
            },
            ledger: Some(RowVersion {
                version: Some(1),
                updated_at,
                month: Some(month),
                partner_bill: None,
            }),
            columns: origins.iter().map(make_column).collect(),
            ..RowFacts::default()
        };
        Self { session, row, collision: None }
    }

    fn only_stored() -> Self {
        Self::differing_in(&[]).with(|input| input.row.planned = None)
    }

    fn only_ours() -> Self {
        Self::differing_in(&[]).with(|input| {
            input.row.stored = None;
            input.row.recorded = RecordedSources::default();
        })
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn with_ledger(self, change: impl FnOnce(&mut RowVersion)) -> Self {
        self.with(|input| change(input.row.ledger.as_mut().unwrap()))
    }

    fn with_newer_version(self) -> Self {
        self.with_ledger(|ledger| ledger.version = Some(2))
    }

    fn with_update_at(self, hour: i64) -> Self {
        self.with_ledger(|ledger| ledger.updated_at = make_time(hour))
    }

    fn with_lock(self, is_live: bool, hour: Option<i64>) -> Self {
        let lock = LockFacts { is_live, updated_at: hour.and_then(make_time) };
        self.with(|input| {
            let row = &mut input.row;
            if row.is_one_sided() { row.row_locks.push(lock) } else { row.station_locks.push(lock) }
        })
    }

    fn with_blocks(self, stored: Option<BlockReason>, planned: Option<BlockReason>) -> Self {
        self.with(|input| {
            input.row.stored.as_mut().unwrap().block = stored;
            input.row.planned.as_mut().unwrap().block = planned;
        })
    }

    fn with_edits(self) -> Self {
        self.with(|input| input.session.may_be_edited = true)
    }

    fn with_contradiction(self, origin: &'static Origin) -> Self {
        self.with(|input| input.row.contradictions.push(make_column(origin)))
    }

    fn with_collision(self, dating: Dating) -> Self {
        self.with(|input| input.collision = Some(dating))
    }
}

#[test]
fn each_combination_of_facts_has_its_class_and_cause() {
    const LIVE: bool = true;
    const RELEASED: bool = false;
    let amount = || Input::differing_in(&[Origin::Ledger]);
    let status = || Input::differing_in(&[Origin::Status]);
    let cycle = || Input::differing_in(&[Origin::Cycle]);
    let block = || Input::differing_in(&[Origin::Block, Origin::Status]);
    let newly_locked = || block().with_blocks(None, Some(BlockReason::StationLocked));
    let formerly_locked = || block().with_blocks(Some(BlockReason::StationLocked), None);
    let loser = || {
        Input::differing_in(&[Origin::Station, Origin::Block])
            .with_blocks(Some(BlockReason::StationMonthConflict), None)
    };
    let february = Month::new(2026, 2);
    #[rustfmt::skip]
    let cases = [
        ("no change", amount(), Different, None),
        ("ignored column", amount().with(|input| input.row.columns[0].difference.is_ignored = true), Equal, None),
        ("newer version", amount().with_newer_version(), ChangedSince, Some(LedgerChange)),
        ("older version", amount().with_ledger(|ledger| ledger.version = Some(0)), Different, None),
        ("newer version of another row", amount().with_newer_version().with_ledger(|ledger| ledger.month = february), Different, None),
        ("update after the build", amount().with_update_at(1), ChangedSince, Some(LedgerChange)),
        ("time 8 hours after the item's, before the build", amount().with_update_at(-16), Different, None),
        ("update that the item recorded", amount().with_update_at(1).with(|input| input.row.recorded.ledger_updated_at = make_time(1)), Different, None),
        ("no version and no time", amount().with_ledger(|ledger| ledger.version = None).with(|input| input.session.ledger_has_update_time = false), Unverified, Some(UndatedLedger)),
        ("deleted ledger row", Input::only_stored().with(|input| input.row.ledger = None), OnlyStored, None),
        ("retained bill", amount().with_newer_version().with(|input| input.row.is_independent_of_ledger = true), Different, None),
        ("constant column", amount().with_newer_version().with(|input| input.row.columns[0].origins = &[]), Different, None),
        ("cycle of a changed row", cycle().with_newer_version(), Different, None),
        ("cycle of a moved row", cycle().with_newer_version().with(|input| input.row.has_other_locator = true), ChangedSince, Some(LedgerChange)),
        ("cycle under a newer configuration", cycle().with(|input| input.row.recorded.has_older_configuration = true), ChangedSince, Some(ConfigurationChange)),
        ("amount under a newer configuration", amount().with(|input| input.row.recorded.has_older_configuration = true), Different, None),
        ("month that the old rule excluded", Input::only_ours().with(|input| input.session.earlier_target_month = february), ChangedSince, Some(ConfigurationChange)),
        ("month that the same rule excludes", Input::only_stored().with(|input| input.session.target_month = february), OnlyStored, None),
        ("payable during the build", Input::only_ours().with_update_at(0), ChangedSince, Some(LedgerChange)),
        ("payable before the build", Input::only_ours(), OnlyOurs, None),
        ("locked after the build", Input::only_stored().with_lock(LIVE, Some(1)), ChangedSince, Some(LockChange)),
        ("locked at an unknown time", Input::only_stored().with_lock(LIVE, None), Unverified, Some(UndatedLock)),
        ("locked before and after the build", Input::only_stored().with_lock(LIVE, Some(-1)).with_lock(LIVE, Some(1)), OnlyStored, Some(OlderLock)),
        ("locked before the build, then paid", Input::only_stored().with_lock(LIVE, Some(-1)).with_newer_version(), OnlyStored, Some(OlderLock)),
        ("paid, with an undated lock", Input::only_stored().with_lock(LIVE, None).with_newer_version(), ChangedSince, Some(LedgerChange)),
        ("released after the build", Input::only_ours().with_lock(RELEASED, Some(1)), ChangedSince, Some(LockChange)),
        ("released before the build", Input::only_ours().with_lock(RELEASED, Some(-1)), OnlyOurs, None),
        ("released at an unknown time", Input::only_ours().with_lock(RELEASED, None), Unverified, Some(UndatedLock)),
        ("station locked after the build", newly_locked().with_lock(LIVE, Some(1)), ChangedSince, Some(LockChange)),
        ("station paid twice", newly_locked().with_lock(LIVE, Some(-1)), Different, Some(OlderLock)),
        ("station paid twice, row changed", newly_locked().with_lock(LIVE, Some(-1)).with_newer_version(), Different, Some(OlderLock)),
        ("station locked at an unknown time", newly_locked().with_lock(LIVE, None), Unverified, Some(UndatedLock)),
        ("station released after the build", formerly_locked().with_lock(RELEASED, Some(1)), ChangedSince, Some(LockChange)),
        ("station released, script's own code", block().with(|input| input.row.recorded.has_opaque_block = true).with_lock(RELEASED, Some(1)), ChangedSince, Some(LockChange)),
        ("station never locked, row changed", formerly_locked().with_newer_version(), Different, None),
        ("lost link, row changed", block().with_blocks(None, Some(BlockReason::StationMappingMissing)).with_newer_version(), Different, None),
        ("loser of an unchanged collision", loser(), Different, None),
        ("loser whose winner was paid", loser().with_collision(Dating::Dated), ChangedSince, Some(Collision)),
        ("loser whose winner has an undated lock", loser().with_collision(Dating::Undated), Unverified, Some(Collision)),
        ("NEW never leaves a loser out", Input::only_ours().with_collision(Dating::Dated), OnlyOurs, None),
        ("REVISE leaves a loser out", Input::only_ours().with_collision(Dating::Dated).with(|input| input.session.is_revise = true), ChangedSince, Some(Collision)),
        ("status without edits", status(), Different, None),
        ("edited status", status().with_edits().with_contradiction(&Origin::Status), ChangedSince, Some(UserEdit)),
        ("edited status of a changed row", status().with_edits().with_newer_version().with_contradiction(&Origin::Status), ChangedSince, Some(UserEdit)),
        ("amount in an edited session", amount().with_edits(), Different, None),
        ("inclusion after a resubmission", Input::differing_in(&[Origin::Inclusion]).with(|input| input.session.has_newer_order = true), ChangedSince, Some(OrderChange)),
        ("paid item with a wrong status", Input::only_stored().with_newer_version().with_contradiction(&Origin::Status), Different, Some(Contradiction)),
        ("paid item with an edited status", Input::only_stored().with_newer_version().with_edits().with_contradiction(&Origin::Status), ChangedSince, Some(LedgerChange)),
    ];
    for (name, input, expected_class, expected_cause) in cases {
        let result = classify_row(&input.session, &input.row, input.collision);
        assert_eq!((result.class, result.cause), (expected_class, expected_cause), "{name}");
    }
}

#[test]
fn a_different_row_lists_only_its_unexplained_columns() {
    let input = Input::differing_in(&[Origin::Ledger, Origin::Cycle]).with_newer_version();
    let columns = classify_row(&input.session, &input.row, None).columns;
    assert_eq!(columns.iter().map(|column| &column.column).collect::<Vec<_>>(), ["Cycle"]);
}
