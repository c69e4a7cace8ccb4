use runbound::model::Outcome;
use serde_json::json;

use super::direct::{Direct, failure};
use super::servers::kubernetes::Namespace;

#[test]
fn only_a_secret_marked_for_the_run_is_deleted() {
    let namespace = Namespace::create();
    let lane = Direct::new(&namespace.settings());
    let run = "scheduled__2026-03-02T09:00:00+00:00";
    let unlabelled = namespace.bound_token(json!({}));
    let token = namespace.bound_token(json!({ "annotations": { "runbound/run-id": run } }));
    lane.assert_refuses(run, &unlabelled.reference, "label");
    lane.assert_refuses("other", &token.reference, "another run");
    lane.assert_refuses(run, &format!("{}/..", namespace.name), "NAMESPACE/NAME");
    assert_eq!(lane.revoke(run, &format!("{}?labelSelector=", token.reference)), Outcome::Absent);
    assert_eq!(lane.revoke(run, &format!("{}/{}", token.reference, unlabelled.uid)), Outcome::Absent);

    // Using it puts it in the API server's cache.
    assert!(namespace.accepts(&token));
    assert_eq!(lane.revoke(run, &format!("{}/{}", token.reference, token.uid)), Outcome::Confirmed);
    assert!(!namespace.accepts(&token) && namespace.accepts(&unlabelled));
}

#[test]
fn a_secret_held_by_a_finalizer_is_not_confirmed() {
    let namespace = Namespace::create();
    let token =
        namespace.bound_token(json!({ "labels": { "runbound/run-id": "r" }, "finalizers": ["example.com/hold"] }));
    assert!(failure(Direct::new(&namespace.settings()).revoke("r", &token.reference)).contains("finalizer"));
    assert!(namespace.accepts(&token));
}

#[test]
fn check_verifies_tls_and_each_namespace() {
    let settings = Namespace::create().settings();
    Direct::new(&settings).check().unwrap();
    let error = |from, to| Direct::new(&settings.replace(from, to)).check().unwrap_err();
    assert!(error("ca_file", "# ca_file").contains("set `ca_file`"));
    assert!(error("namespaces = [", "namespaces = ['default', ").contains("cannot get resource \"secrets\""));
}
