use std::collections::BTreeSet;

use super::{converse, runbound};
use crate::support::*;

#[test]
fn a_topic_is_shown_to_its_end_and_left_for_the_service_to_read() {
    let deployment = Deployment::new("");
    let runs: Vec<_> = (0..30).map(|number| format!("run-{number}")).collect();
    deployment.send(GRANTS, runs.iter().map(|run| granted(run)));
    let topic = deployment.topic(GRANTS);
    let inspect = |options: &[&str]| {
        converse(
            runbound().args(["inspect", "--topic", &topic, "--config"]).arg(deployment.settings_file()).args(options),
            &[],
        )
    };
    let shown: BTreeSet<_> =
        inspect(&[]).iter().map(|line| line["event"]["run_id"].as_str().unwrap().to_owned()).collect();
    assert_eq!(shown, runs.iter().cloned().collect());
    let last_offsets = deployment.kafka.bounds(&topic).into_iter().enumerate().filter(|(_, (_, next))| *next > 0);
    assert_eq!(
        inspect(&["--last", "1"])
            .iter()
            .map(|line| format!("{} {}", line["partition"], line["offset"]))
            .collect::<BTreeSet<_>>(),
        last_offsets.map(|(partition, (_, next))| format!("{partition} {}", next - 1)).collect()
    );

    let _instance = deployment.start("a");
    deployment.send(LIFECYCLE, runs.iter().map(|run| completed(run)));
    assert_eq!(deployment.tail("commands").await_revocations(30).len(), 30);
}
