//! Compares builds that run all four hooks of a rule script with the same builds without the
//! script.

use itertools::Itertools;
use selection_executor::commands::demo::sample_data::build_request;

use crate::benchmark::Benchmark;
use crate::measure::compute_median;
use crate::support::{build_scripted_profile, build_unscripted_profile};

impl Benchmark {
    /// Measures a composite and a fixed cycle. The fixed cycle shows the script's largest overhead,
    /// because without a script it is a constant in the INSERT.
    pub async fn measure_script(&self) -> String {
        let mut bench = Self::load(self.stations, true).await;
        bench.world.enable_script().await;
        bench.world.execute_sql("UPDATE md_composite_cycle_rule SET partner_org_id = 1").await;
        let mut results = Vec::new();
        for cycle in ["COMPOSITE", "QUARTERLY"] {
            bench
                .world
                .execute_sql(format!("UPDATE md_partner SET payment_cycle = '{cycle}'"))
                .await;
            let mut runs = [Vec::new(), Vec::new()];
            for _ in 0..self.repeat_count {
                let profiles = [build_unscripted_profile(), build_scripted_profile()];
                for (profile, runs) in profiles.iter().zip(&mut runs) {
                    bench.world.restart_with_profile(profile).await;
                    runs.push(
                        bench
                            .measure_build(
                                build_request(1),
                                &[("PARTNER_ONLY_PAYMENT_ENABLED", "false")],
                            )
                            .await,
                    );
                }
            }
            let [unscripted_megabytes, scripted_megabytes] =
                runs.each_ref().map(|runs| runs.iter().map(|run| run.megabytes).max().unwrap());
            let [unscripted, scripted] =
                runs.map(|runs| compute_median(runs.iter().map(|run| run.seconds).collect()));
            results.push(format!(
                "{cycle}, {} items: scripted {scripted:.2} s and {scripted_megabytes} MB, unscripted \
                 {unscripted:.2} s and {unscripted_megabytes} MB: {:.2}x",
                bench.count_items().await,
                scripted / unscripted
            ));
        }
        results.iter().join("; ")
    }
}
