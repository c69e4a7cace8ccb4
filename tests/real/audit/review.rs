use runbound::model::Span;

use super::*;

const SCRIPT: &str = "<script>document.title='ran'</script>";
const IMAGE: &str = "\"><img src=x onerror=\"document.title='ran'\">";
const FORMULA: &str = "=cmd()";

/// Events dated in the past, so that exposures are exact.
fn history() -> (Vec<Value>, Vec<Value>) {
    let began = Time::now() - Span::seconds(7200);
    let at = |seconds: f64, kind: &str, run: &str, mut fields: Value| {
        fields["time"] = json!(began + Span::from_seconds(seconds));
        event(kind, run, fields)
    };
    let (mut lifecycle, mut grants) = (Vec::new(), Vec::new());
    let issue =
        |id: &str, run: &str| json!({"grant_id": id, "provider": "crm", "credential_ref": format!("ref-{run}-{id}")});
    for number in 0..60 {
        let (run, start, exposure) =
            (format!("invoice-{number}"), f64::from(number) * 90.0, 0.05 * f64::from(1 << (number % 9)));
        let terms =
            json!({"actor_id": "ana@example.com", "agent_id": "invoice-agent", "purpose": "reconcile invoices"});
        lifecycle.extend([at(start, "run.started", &run, terms), at(start + 60.0, "run.completed", &run, json!({}))]);
        grants.push(at(start + 1.0, "grant.issued", &run, issue("g1", &run)));
        grants.push(at(start + 60.0 + exposure, "grant.revoked", &run, json!({"grant_id": "g1"})));
    }
    lifecycle.extend([
        at(
            3000.0,
            "run.started",
            SCRIPT,
            json!({"actor_id": FORMULA, "agent_id": IMAGE, "purpose": "@SUM(A1)\u{1b}[2J"}),
        ),
        at(3005.0, "run.resumed", SCRIPT, json!({"approved_by": "+lee"})),
        at(3020.0, "run.failed", SCRIPT, json!({})),
        at(0.0, "run.started", "live", json!({"actor_id": "bob"})),
    ]);
    let mut renewal = issue(FORMULA, "x");
    (renewal["continues"], renewal["reason"]) = ("g1".into(), "refresh".into());
    grants.extend([
        at(3001.0, "grant.issued", SCRIPT, issue("g1", "x")),
        at(3010.0, "grant.issued", SCRIPT, renewal),
        at(3011.0, "grant.revoked", SCRIPT, json!({"grant_id": "g1"})),
        at(3920.0, "grant.revoked", SCRIPT, json!({"grant_id": FORMULA, "id": "proof-1"})),
        at(1.0, "grant.issued", "live", issue("g1", "live")),
        granted("nobody"),
        json!({"type": "family.registered", "family": "ana-mail", "provider": "mail", "credential_ref": "m1", "standing": true, "actor_id": "ana"}),
    ]);
    (lifecycle, grants)
}

#[test]
fn every_layout_has_the_grants_and_keeps_hostile_ids_as_text() {
    let deployment = Deployment::new("[rules]\norphan_grace = '3s'");
    // All is there before the start, so confirmations overtake starts and ends as they do in any backlog.
    let (lifecycle, grants) = history();
    deployment.send(GRANTS, grants);
    deployment.send(LIFECYCLE, lifecycle);
    let mut instance = deployment.start("a");
    let mut commands = deployment.tail("commands");
    eventually("the orphan's revocation", || commands.await_revocations(1).contains_key("ref-nobody").then_some(()));
    let afterwards = mark_time();
    assert!(instance.stop().success());

    let review = deployment.audit(&["review", "--format", "json"]).exits(1).json();
    let (rows, summary) = (review["grants"].as_array().unwrap(), &review["summary"]);
    assert_eq!(summary["outcomes"], json!({"confirmed": 62, "live": 2, "open": 1}));
    assert_eq!(summary["findings"], json!({"overexposed": 1, "orphan": 1, "standing_family": 1}));
    let row =
        |run: &str, grant: &str| rows.iter().find(|row| row["run_id"] == run && row["grant_id"] == grant).unwrap();
    for number in 0..60 {
        let row = row(&format!("invoice-{number}"), "g1");
        assert_eq!(
            (&row["exposed_seconds"], &row["actor_id"]),
            (&json!(0.05 * f64::from(1 << (number % 9))), &json!("ana@example.com"))
        );
    }
    let late = row(SCRIPT, FORMULA);
    let fields = ["actor_id", "agent_id", "approved_by", "continues", "exposed_seconds", "outcome", "findings"];
    assert_eq!(
        json!(fields.map(|name| &late[name])),
        json!([FORMULA, IMAGE, "+lee", ["g1"], 900.0, "confirmed", ["overexposed"]])
    );
    assert_eq!((&row(SCRIPT, "g1")["approved_by"], &row(SCRIPT, "g1")["exposed_seconds"]), (&Value::Null, &json!(0.0)));
    assert!(row("invoice-0", "g1")["evidence"].as_str().unwrap().contains("grant.revoked"));

    deployment.audit(&["review", "--max-exposure", "16m"]).exits(0);
    deployment.audit(&["review", "--max-exposure", "16m", "--fail-on", "unconfirmed,orphan"]).exits(1);
    deployment.audit(&["review", "--fail-on"]).exits(0);
    let since = deployment.audit(&["review", "--format", "json", "--from", &afterwards]).exits(0).json();
    assert_eq!(since["summary"]["outcomes"], json!({"live": 2, "open": 1}));

    let table = deployment.audit(&["review", "--rows", "5"]).exits(1).out;
    println!("{table}");
    assert!(
        table.lines().nth(1).unwrap().starts_with(SCRIPT) && table.contains("5 of 65") && !table.contains('\u{1b}'),
        "{table}"
    );

    let sheet = deployment.audit(&["review", "--format", "csv"]).exits(1).out;
    let records: Vec<_> = csv::Reader::from_reader(sheet.as_bytes()).into_records().map(Result::unwrap).collect();
    let cells = || records.iter().flatten();
    assert_eq!(records.len(), 65);
    assert!(
        cells().any(|cell| cell == "'=cmd()") && !cells().any(|cell| cell.starts_with(['=', '+', '-', '@'])),
        "{sheet}"
    );

    let file = deployment.keep("report.html", &deployment.audit(&["review", "--format", "html"]).exits(1).out);
    let page = Page::open(&format!("file://{file}"), "review");
    assert!(page.dom.contains("<title>Access review</title>"));
    assert!(page.dom.contains("&lt;script&gt;document.title='ran'&lt;/script&gt;") && page.dom.contains(FORMULA));
    assert_eq!(["script", "img", "link", "iframe", "svg"].map(|tag| page.count(tag)), [0, 0, 0, 0, 2]);
    assert!(!page.dom.contains("://"), "it refers to something elsewhere");
    assert!(page.count("rect") > 20 && page.count("tr") == 5 + 1 + 65 && page.screenshot.exists());
}
