//! Curator's and kazoo's recipes, and the C client's calls. The checks are in `clients/`.

use anyhow::{Result, ensure};
use rollkeep_test_servers::{Kind, Trial};

use crate::{
    case::Case,
    cluster::{Cluster, STEADY},
    library::{Library, Program},
    process::Process,
    site::Site,
};

/// The parents that Curator's recipes make are containers, which then vanish while they work.
const FREQUENT_SWEEPS: [&str; 2] = ["--sweep-interval", "100ms"];

pub fn trials() -> Vec<Trial> {
    let mut trials = Vec::new();
    for library in Library::ALL {
        for &check in checks(library) {
            let body = async move |site: &Site| {
                let cluster = Cluster::start(site, 1, &[STEADY, FREQUENT_SWEEPS]).await?;
                passes(site, library, &cluster.connect_string(), &[check]).await
            };
            let case = Case::new(format!("{library}::{check}"), body);
            trials.extend(case.needs(library.needs()).on(&[Kind::Sqlite]));
        }
        // This shows that the checks expect what ZooKeeper does.
        let body = async move |site: &Site| {
            let address = site.server.setup().address().to_string();
            passes(site, library, &address, checks(library)).await
        };
        let case = Case::new(format!("{library}::the_checks_pass_without_a_gateway"), body);
        trials.extend(case.needs(library.needs()).with_own_server().on(&[Kind::ZooKeeper]));
    }
    trials
}

fn checks(library: Library) -> &'static [&'static str] {
    match library {
        Library::Curator => &[
            "a_mutex_loses_no_increment",
            "readers_share_a_lock_that_a_writer_has_alone",
            "a_semaphore_limits_its_leases",
            "a_leader_latch_passes_on_when_its_session_ends",
            "curator_cache_reports_each_change",
            "the_older_caches_report_each_change",
            "service_discovery_follows_instances",
            "a_persistent_node_comes_back",
            "a_transaction_is_all_or_nothing",
        ],
        Library::Kazoo => &[
            "a_lock_passes_on_in_order",
            "an_election_passes_on_when_a_session_ends",
            "a_counter_loses_no_increment",
            "queues_keep_priority_and_order",
            "a_party_lists_its_live_members",
            "barriers_hold_until_they_open",
            "watchers_report_each_change",
            "a_transaction_is_all_or_nothing",
            "a_digest_protects_a_node",
            "the_server_says_its_version",
        ],
        Library::C => &[
            "nodes_keep_their_data_and_stat",
            "watches_report_each_kind_of_change",
            "a_multi_is_all_or_nothing",
            "pipelined_requests_take_effect_in_order",
            "a_wrong_password_resumes_no_session",
        ],
    }
}

async fn passes(site: &Site, library: Library, hosts: &str, checks: &[&str]) -> Result<()> {
    let mut command = library.command(Program::Checks, &site.sandbox)?;
    command.arg(hosts).args(checks);
    let mut program = Process::start(site, library.to_string(), command)?;
    program.finish().await?;
    let lines = program.lines()?;
    let passed: Vec<_> = lines.iter().filter_map(|line| line.strip_prefix("passed ")).collect();
    ensure!(passed == checks, "only these passed: {passed:?}");
    Ok(())
}
