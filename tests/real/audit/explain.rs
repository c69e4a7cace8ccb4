use super::*;

#[track_caller]
fn assert_in_order(text: &str, parts: &[&str]) {
    parts
        .iter()
        .fold(text, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("no {part:?} here:\n{text}")).1);
}

#[test]
fn a_run_a_credential_an_actor_and_a_cause_each_have_their_story() {
    let deployment = Deployment::new("");
    let mut instance = deployment.start("a");
    let (parents, mut commands) = (begin_families(&deployment, "run", 6), deployment.tail("commands"));
    let grant = |id: &str, fields: Value| {
        let mut grant = event("grant.issued", "report", fields);
        (grant["grant_id"], grant["provider"], grant["credential_ref"]) =
            (id.into(), "crm".into(), format!("token-{id}").into());
        grant
    };
    deployment
        .send(LIFECYCLE, [event("run.started", "report", json!({"actor_id": "ana", "purpose": "\u{1b}[2Jwipe"}))]);
    instance.await_metric("runbound_runs{state=\"active\"}", 13.0);
    deployment.send(LIFECYCLE, vec![event("run.heartbeat", "report", json!({})); 3]);
    end_families(&deployment, &parents[..1], &mut commands, 2);
    // The story spans a checkpoint.
    assert!(instance.stop().success());
    let mut instance = deployment.start("a");
    let grants =
        [grant("a", json!({})), grant("b", json!({"continues": "a", "reason": "refresh"})), grant("other", json!({}))];
    grants.into_iter().for_each(|grant| deployment.send(GRANTS, [grant]));
    let while_live = eventually("the grants to be read", || {
        let time = mark_time();
        let story = deployment.audit(&["explain", "report", "--json", "--to", &time]).exits(0).json();
        (story["stories"][0]["credentials"].as_array().unwrap().len() == 3).then_some(time)
    });
    deployment.send(
        CHANGES,
        [json!({"type": "role.changed", "actor_id": "bob"}), json!({"type": "actor.disabled", "actor_id": "ana"})],
    );
    commands.await_revocations(5);
    deployment.send(GRANTS, [event("grant.revocation_failed", "report", json!({"grant_id": "other", "error": "503"}))]);
    deployment.send(GRANTS, [event("grant.revoked", "report", json!({"grant_id": "b"}))]);
    let explain = |arguments: &[&str]| deployment.audit(&[&["explain"], arguments].concat()).exits(0).out;
    let run = eventually("the reports to be read", || {
        Some(explain(&["report"])).filter(|run| run.contains("confirmed dead") && run.contains("error: 503"))
    });
    assert!(instance.stop().success());
    println!("{run}");

    assert_in_order(
        &run,
        &["run report: access_revoked, for ana", "run.started", "run.heartbeat (3 times", "continues=a"],
    );
    assert_in_order(
        &run,
        &["actor.disabled actor_id=ana", "revoke b (crm token-b): actor_disabled, caused by actor.disabled"],
    );
    assert_in_order(&run, &["grant.revoked", "b: confirmed dead", "b (crm token-b) was revoked", "It continues a."]);
    assert!(!run.contains("bob") && !run.contains('\u{1b}'), "{run}");

    let live = explain(&["report", "--to", &while_live]);
    println!("{live}");
    assert_in_order(&live, &["a (crm token-a) is live, because its run is live", "(superseded). It is next judged at"]);
    assert_in_order(&live, &["b (crm token-b) is live", "If nothing more is heard, it is revoked at", "(run_silent)"]);

    let credential = explain(&["token-b"]);
    assert_in_order(&credential, &["credential token-b", "run report", "b: confirmed dead"]);
    assert!(!credential.contains("token-other"), "{credential}");
    assert_in_order(&explain(&["--actor", "ana"]), &["actor ana", "actor.disabled", "run report"]);
    let busy: Value = serde_json::from_str(&explain(&["user-1", "--limit", "4", "--json"])).unwrap();
    assert_eq!((busy["stories"].as_array().unwrap().len(), &busy["has_more"]), (4, &json!(true)));

    assert_ne!(runbound::model::shard_of("run-0", 8), runbound::model::shard_of("child-of-run-0", 8));
    let cause = explain(&["--cause", "end-of-run-0"]);
    assert_in_order(
        &cause,
        &["cause end-of-run-0", "run.completed", "child-of-run-0: revoke g1 (crm ref-child-of-run-0): parent_ended"],
    );
    assert_eq!(cause.matches("  decision  ").count(), 3, "{cause}");

    assert!(
        deployment.audit(&["explain", "repor"]).exits(1).err.contains("has no run, family, credential, actor or cause")
    );
    deployment.audit(&["explain", "--actor", "report"]).exits(1);
}
