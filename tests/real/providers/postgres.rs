use runbound::model::Outcome;

use super::direct::{Direct, Open, failure};
use super::servers::postgres::{Login, as_superuser};

#[test]
fn superusers_our_own_role_and_another_runs_are_left_alone() {
    let own = Login::revoker();
    let lane = Direct::new(&own.settings());
    let (superuser, tagged) = (Login::create("run_", "SUPERUSER"), own.issue("run_"));
    as_superuser(&format!("COMMENT ON ROLE {} IS 'run_id=other'", tagged.quoted()));
    for (login, because) in [(&own, "own role"), (&superuser, "superuser"), (&tagged, "another run")] {
        lane.assert_refuses("r", &login.role, because);
        assert!(login.works());
    }
    assert_eq!(lane.revoke("other", &tagged.role), Outcome::Confirmed);
}

#[test]
fn a_name_stays_a_name() {
    let own = Login::revoker();
    let lane = Direct::new(&own.settings());
    let bystander = own.issue(&format!("run_{}", "x".repeat(47)));
    assert_eq!(bystander.role.len(), 63, "PostgreSQL cuts longer names to this");
    assert_eq!(lane.revoke("r", &format!("{}-and-more", bystander.role)), Outcome::Absent);
    assert_eq!(lane.revoke("r", &format!("{} NOLOGIN --", bystander.role)), Outcome::Absent);
    lane.assert_refuses("r", "run_\0", "not a role");
    assert!(bystander.works());

    let awkward = own.issue("run_\"; O'Brien\\ -- ");
    assert!(awkward.works());
    assert_eq!(lane.revoke("r", &awkward.role), Outcome::Confirmed);
    assert!(!awkward.works());
}

#[test]
fn a_role_with_an_open_transaction_on_itself_is_still_revoked() {
    let own = Login::revoker();
    let login = own.issue("run_");
    let mut connection = login.connect().unwrap();
    connection.batch_execute("BEGIN; ALTER ROLE CURRENT_USER PASSWORD 'another'").unwrap();
    assert_eq!(Direct::new(&own.settings()).revoke("r", &login.role), Outcome::Confirmed);
    assert!(connection.batch_execute("COMMIT").is_err() && !login.works());
}

#[test]
fn a_dropped_role_is_not_confirmed_while_its_connection_survives() {
    let own = Login::revoker();
    let (lane, login) = (Direct::new(&own.settings()), own.issue("run_"));
    let connection = login.connect().unwrap();
    as_superuser(&format!("DROP ROLE {}", login.quoted()));
    let mut open = Open::of_run("r", &login.role);
    open.revocation.seen_live = true;
    assert!(failure(lane.next_outcome(&mut open)).contains("still connected"));
    drop(connection);
    assert_eq!(lane.next_outcome(&mut open), Outcome::Confirmed);
}

#[test]
fn check_verifies_tls_and_gives_the_missing_grants() {
    let settings = Login::create("weak_", "").settings();
    let untrusting = Direct::new(&settings.replace("ca_file", "# ca_file"));
    assert!(untrusting.check().unwrap_err().contains("certificate verify failed"));
    let lane = Direct::new(&settings);
    as_superuser(lane.check().unwrap_err().strip_prefix("run: ").unwrap());
    lane.check().unwrap();
}
