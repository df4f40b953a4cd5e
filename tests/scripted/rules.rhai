const HEATING_SEASON_END = 3;
const MIN_PAYABLE_COUNT = 2;

fn compute_target_month(input) {
    switch input.partner.bill_month_rule {
        "SAME_MONTH_LAST_YEAR" => #{ rule_target_month: input.base_month - 12 },
        _ => #{},
    }
}

// Northern stations are settled once a year, after the heating season. The cycle ROLLING pays up to
// the partner's grace period. Every other station follows the built-in rules.
fn compute_cycle(input) {
    let zone = input.station?.climate_zone;
    let result = #{ settlement_zone: zone };
    if zone == "NORTH" {
        let cutoff = find_season_end(input.base_month);
        result += #{
            resolved_payment_cycle: "HEATING_SEASON",
            cycle_config_source: "ZONE",
            cycle_factor_json: #{ zone: zone, verified: input.is_station_resolved, limit: input.partner.review_limit },
            payable_cutoff_month: cutoff,
            cycle_status: "CALCULATED",
            cycle_description: `采暖季，至 ${cutoff}`,
            cycle_not_calculable_reason: (),
        };
    } else if input.partner.payment_cycle == "ROLLING" {
        result.payable_cutoff_month = input.base_month - input.partner.grace_months - 1;
    }
    result
}

fn find_season_end(month) {
    let end = month - month.month + HEATING_SEASON_END;
    if end < month { end } else { end - 12 }
}

// Every block has the same code, and a row without a small bill is paid unless it is a retry.
fn decide_item(input) {
    let is_retry = input.ledger.payment_status == 70;
    let blocks = input.blocks.filter(|block| block != "SMALL_MAPPING_MISSING" || is_retry);
    let result = #{
        block: if blocks.is_empty() { () } else { "MANUAL_REVIEW" },
        failed_check_count: input.failed_checks.len(),
    };
    if input.mode == "REVISE" {
        result.included_in_revise = !input.is_in_order_scope || input.ledger.share_month.month > 9;
    }
    result
}

fn decide_publication(input) {
    let result = #{
        approval_level: if input.is_adjustment { 2 } else { 1 },
        base_info: #{
            payableCount: input.payable_count,
            banks: input.accounts.map(|account| if account.has_account { account.bank_label } else { () }),
        },
    };
    if input.payable_count < MIN_PAYABLE_COUNT {
        result.submit_blocked_flag = true;
        result.submit_block_reason = `${input.mode} needs ${MIN_PAYABLE_COUNT} payable items`;
    }
    result
}
