//! Checkpoint signatures, stored positions and the classification of stored items.

use selection_executor::domain::checkpoint::Phase::{
    NewCandidate, ReviseNewCandidate, ReviseRetainedSeed, ReviseUnavailableDetect,
};
use selection_executor::domain::checkpoint::{Checkpoint, Position, StoredItem, StoredItemState};
use selection_executor::domain::ids::{
    CompanyId, DiffId, ItemId, OperatorId, OrderBillId, PartnerId, SessionId, StationId,
};
use selection_executor::domain::month::Month;
use selection_executor::domain::round::Round;
use selection_executor::domain::scope::{CompanyScope, LedgerSelection};
use selection_executor::domain::session::{Session, SessionStatus, StoredLease};

fn create_month(month: u32) -> Month {
    Month::new(2026, month).unwrap()
}

fn create_scope(ids: &[i64]) -> CompanyScope {
    ids.iter().copied().map(CompanyId).collect()
}

/// Creates an adjustment that keeps company 1, removes company 2 and adds company 3.
pub fn create_round() -> Round {
    Round {
        session: SessionId(1),
        task: None,
        base_month: create_month(7),
        added: LedgerSelection {
            partner: PartnerId(1),
            start: create_month(1),
            end: create_month(6),
            companies: create_scope(&[3]),
        },
        published: create_scope(&[1, 2]),
        target: create_scope(&[1, 3]),
        is_adjustment: true,
        revision: None,
    }
}

fn create_session(status: SessionStatus, state_version: i64) -> Session {
    Session {
        id: SessionId(1),
        mode: "NEW".into(),
        status,
        operator: OperatorId(1),
        partner: PartnerId(1),
        months: Ok((create_month(1), create_month(6))),
        companies_json: None,
        payment_statuses_json: None,
        algorithm_version: None,
        scope_hash: None,
        scope_key: None,
        revise_key: None,
        order: None,
        order_version: None,
        base_info_json: None,
        active_task: None,
        state_version,
        operation_version: 0,
        lease: StoredLease {
            worker: None,
            version: 0,
            expires_at: None,
            renewed_at: None,
            is_live: false,
        },
        config_hash: None,
        phase: None,
        cursor: 10,
        processed_count: 0,
        inserted_count: 0,
        total_count: 0,
        failure_reason: None,
        is_submit_blocked: false,
        submit_block_reason: None,
        created_at: None,
        copied_values: Default::default(),
    }
}

#[test]
fn signature_covers_round_configuration_and_progress() {
    let round = create_round();
    let signed = Checkpoint::from_session(&create_session(SessionStatus::Building, 0))
        .with_signature(&round, "a");
    assert!(signed.is_signed_by(&round, "a"));
    assert!(!signed.is_signed_by(&round, "b"));
    for other_round in [
        Round { base_month: create_month(8), ..create_round() },
        Round { target: create_scope(&[3]), ..create_round() },
        Round { added: round.added.with_companies(create_scope(&[1, 3])), ..create_round() },
        Round { added: round.added.restrict_to_month(Some(create_month(6))), ..create_round() },
    ] {
        assert!(!signed.is_signed_by(&other_round, "a"), "{other_round:?}");
    }
    for modified in [
        Checkpoint { position: Position { cursor: 1, ..signed.position }, ..signed.clone() },
        Checkpoint { position: Position::from_round_start(true), ..signed.clone() },
        Checkpoint { processed_count: 1, ..signed.clone() },
        Checkpoint { inserted_count: 1, ..signed.clone() },
        Checkpoint { config_hash: None, ..signed.clone() },
    ] {
        assert!(!modified.is_signed_by(&round, "a"), "{modified:?}");
    }
}

#[test]
fn stored_position_requires_a_phase_of_the_session_mode() {
    for (mode, stored_phase, phase, cursor) in [
        ("NEW", Some("NEW_CANDIDATE"), NewCandidate, 10),
        ("NEW", Some("REVISE_NEW_CANDIDATE"), NewCandidate, 0),
        ("NEW", Some("UNKNOWN"), NewCandidate, 0),
        ("NEW", None, NewCandidate, 0),
        ("REVISE", Some("REVISE_NEW_CANDIDATE"), ReviseNewCandidate, 10),
        ("REVISE", Some("NEW_CANDIDATE"), ReviseRetainedSeed, 0),
    ] {
        let session = Session {
            mode: mode.into(),
            phase: stored_phase.map(Into::into),
            ..create_session(SessionStatus::Building, 0)
        };
        assert_eq!(
            Position::from_session(&session),
            Position { phase, cursor },
            "{mode}, {stored_phase:?}"
        );
    }
}

#[test]
fn stored_items_are_classified_by_company_and_cursor() {
    let create_item = |company, diff_id| StoredItem {
        id: ItemId(1),
        order_bill: None,
        diff_id: DiffId(diff_id),
        company: CompanyId(company),
        station: StationId(1),
        month: create_month(1),
        block: None,
        is_flagged_unavailable: false,
        is_deleted: false,
        contribution: None,
    };
    let create_retained =
        |id| StoredItem { order_bill: Some(OrderBillId(id)), ..create_item(3, 99) };
    for (phase, item, expected) in [
        (NewCandidate, create_item(1, 11), StoredItemState::Kept),
        (NewCandidate, create_item(2, 1), StoredItemState::Removed),
        (NewCandidate, create_item(3, 10), StoredItemState::Confirmed),
        (NewCandidate, create_item(3, 11), StoredItemState::Unconfirmed),
        (NewCandidate, create_item(4, 1), StoredItemState::Unconfirmed),
        (
            NewCandidate,
            StoredItem { is_deleted: true, ..create_item(3, 1) },
            StoredItemState::Unconfirmed,
        ),
        (ReviseRetainedSeed, create_retained(10), StoredItemState::Confirmed),
        (ReviseRetainedSeed, create_retained(11), StoredItemState::Unconfirmed),
        (ReviseRetainedSeed, create_item(3, 1), StoredItemState::Unconfirmed),
        (ReviseUnavailableDetect, create_retained(11), StoredItemState::Confirmed),
        (ReviseUnavailableDetect, create_item(3, 1), StoredItemState::Unconfirmed),
        (ReviseNewCandidate, create_item(3, 10), StoredItemState::Confirmed),
    ] {
        let actual = Position { phase, cursor: 10 }.classify_item(&item, &create_round());
        assert_eq!(actual, expected, "{phase}, {item:?}");
    }
}

#[test]
fn published_round_is_inferred_from_status_and_versions() {
    use SessionStatus::{Building, Cancelled, Expired, Init, Ready};
    let create_started = |state_version, total| Session {
        processed_count: 5,
        total_count: total,
        ..create_session(Expired, state_version)
    };
    for (session, expected) in [
        (create_session(Init, 0), false),
        (create_session(Building, 1), false),
        (create_session(Building, 2), true),
        (Session { operation_version: 1, ..create_session(Init, 0) }, true),
        (create_session(Ready, 0), true),
        (create_session(Cancelled, 2), false),
        (create_session(Cancelled, 3), true),
        (create_started(1, 5), true),
        (create_started(0, 5), false),
        (create_started(1, 6), false),
        (Session { phase: Some("NEW_CANDIDATE".into()), ..create_started(1, 5) }, false),
    ] {
        assert_eq!(session.has_published_round(), expected, "{session:?}");
    }
}
