//! Providers that are away, and a runbound that is killed meanwhile.

use std::time::{Duration, Instant};

use super::served::{Served, closed, grant};
use super::servers::postgres;
use super::servers::relay::Relay;
use super::servers::vault::{OwnVault, Token, Vault};
use crate::support::{Deployment, GRANTS, Instance, LIFECYCLE, completed, eventually};

const OPEN: &str = "runbound_open_revocations{provider=\"p\"}";
const PAUSED: &str = "runbound_provider_paused{provider=\"p\"}";

fn await_outcomes(instance: &Instance, outcome: &str, least: f64) {
    let series = format!("runbound_provider_outcomes_total{{outcome={outcome:?},provider=\"p\"}}");
    eventually(&series, || (instance.metric(&series) >= least).then_some(()));
}

/// Runs, each with a reported token at the provider `p`.
fn issue(deployment: &Deployment, vault: &Vault, count: usize) -> Vec<(String, Token)> {
    let runs: Vec<_> = (0..count).map(|n| format!("run-{n}")).map(|run| (run.clone(), vault.run_token(&run))).collect();
    deployment.send(GRANTS, runs.iter().map(|(run, token)| grant(run, "p", &token.accessor)));
    runs
}

#[test]
fn a_thousand_revocations_outlast_an_unreachable_then_sealed_vault_and_a_crash() {
    let (own, healthy) = (OwnVault::start(), Vault::shared());
    let (vault, relay) = (&own.vault, Relay::to(own.port));
    let deployment = Deployment::new(&format!(
        "[rules]\noverdue_after = '2s'\n[providers.p]\n{}[providers.healthy]\n{}",
        vault.token_settings().replace(&vault.url, &format!("http://127.0.0.1:{}", relay.port)),
        healthy.token_settings(),
    ));
    let instance = deployment.start("a");
    let runs = issue(&deployment, vault, 1000);
    let assert_open_and_alerting = |instance: &Instance, count, because| {
        instance.await_metric(OPEN, count);
        instance.await_metric(PAUSED, 1.0);
        instance.await_log(because);
    };

    relay.set_connected(false);
    deployment.send(LIFECYCLE, runs[..500].iter().map(|(run, _)| completed(run)));
    assert_open_and_alerting(&instance, 500.0, "paused: no answer from");
    drop(instance);
    deployment.send(LIFECYCLE, runs[500..].iter().map(|(run, _)| completed(run)));
    let instance = deployment.start("a");
    assert_open_and_alerting(&instance, 1000.0, "paused: no answer from");

    own.seal();
    relay.set_connected(true);
    assert_open_and_alerting(&instance, 1000.0, "Vault is sealed");
    assert_eq!(deployment.tail("audit").await_of("grant_overdue", 1000).len(), 1000);
    let elsewhere = healthy.run_token("elsewhere");
    deployment.send(GRANTS, [grant("elsewhere", "healthy", &elsewhere.accessor)]);
    deployment.send(LIFECYCLE, [completed("elsewhere")]);
    instance.await_metric(&closed("healthy", "confirmed"), 1.0);
    assert_eq!(instance.metric(OPEN), 1000.0);

    own.unseal();
    let returned = Instant::now();
    instance.await_metric(&closed("p", "confirmed"), 1000.0);
    println!("all were confirmed {:.1?} after Vault's return", returned.elapsed());
    assert_eq!(instance.metric(PAUSED), 0.0);
    assert!(runs.iter().all(|(_, token)| !vault.accepts(token)));
}

#[test]
fn crashes_between_revoking_and_confirming_are_not_taken_for_typos() {
    let vault = Vault::shared();
    let deployment = Deployment::new(&format!("[providers.p]\n{}rate = 200", vault.token_settings()));
    let runs = issue(&deployment, &vault, 600);
    deployment.send(LIFECYCLE, runs.iter().map(|(run, _)| completed(run)));
    for _ in 0..3 {
        await_outcomes(&deployment.launch("a"), "confirmed", 30.0);
    }
    let instance = deployment.start("a");
    await_outcomes(&instance, "confirmed", 1.0);
    instance.await_metric(OPEN, 0.0);

    assert!(runs.iter().all(|(_, token)| !vault.accepts(token)));
    let findings = deployment.kafka.read_all(&deployment.topic("audit")).concat();
    assert!(!String::from_utf8(findings).unwrap().contains("credential_absent"));
}

#[test]
fn a_lease_whose_database_is_down_is_never_reported_dead() {
    let (vault, relay) = (Vault::shared(), Relay::to(postgres::port()));
    let mount = vault.database(relay.port);
    let served = Served::new(&vault.lease_settings(&mount));
    let (lease, login) = vault.lease(&mount, "agent");
    served.start_runs(&[("r", &lease)]);

    relay.set_connected(false);
    served.end_runs(&["r"]);
    await_outcomes(&served.instance, "failing", 1.0);
    // Long enough for several more attempts.
    std::thread::sleep(Duration::from_secs(3));
    assert_eq!([OPEN, PAUSED, "runbound_closed"].map(|series| served.instance.metric(series)), [1.0, 0.0, 0.0]);
    assert!(login.works());

    relay.set_connected(true);
    served.await_closed("confirmed", 1);
    assert!(!login.works());
}
