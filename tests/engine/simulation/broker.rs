//! Kafka in memory: what has been acknowledged, and so outlives every instance.

use std::collections::BTreeMap;

use runbound::config::SourceSettings;
use runbound::kafka::Bounds;
use runbound::model::{Role, Time};
use runbound::service::intake::{Cursor, Survey, TopicSurvey};
use runbound::store::Checkpoint;

pub const SOURCE_PARTITIONS: usize = 3;
const ROLES: [Role; 3] = [Role::Orchestrator, Role::Identity, Role::Broker];

pub struct Broker {
    /// By source and partition. `None` is a transaction's marker.
    pub sources: [[Vec<Option<String>>; SOURCE_PARTITIONS]; 3],
    pub cursors: BTreeMap<(usize, u32), Cursor>,
    pub journal: Vec<Vec<Vec<u8>>>,
    /// By shard: all effects of the records before this offset are acknowledged.
    pub spoken: Vec<u64>,
    pub checkpoints: Vec<Option<Checkpoint>>,
    pub commands: Vec<Vec<u8>>,
}

pub fn source_settings() -> [SourceSettings; 3] {
    ROLES.map(|role| SourceSettings { topic: role.to_string().into(), roles: Some(vec![role]), ..Default::default() })
}

impl Broker {
    pub fn new(shards: usize) -> Self {
        Self {
            sources: Default::default(),
            cursors: BTreeMap::new(),
            journal: vec![Vec::new(); shards],
            spoken: vec![0; shards],
            checkpoints: vec![None; shards],
            commands: Vec::new(),
        }
    }

    pub fn bounds(&self, source: usize, partition: usize) -> Bounds {
        Bounds { earliest: 0, end: self.sources[source][partition].len() as u64 }
    }

    pub fn survey(&self, time: Time) -> Survey {
        let topic = |source| {
            let partitions = (0..SOURCE_PARTITIONS).map(|partition| Some(self.bounds(source, partition))).collect();
            Some(TopicSurvey { id: source as u64, partitions })
        };
        Survey { time, topics: (0..ROLES.len()).map(topic).collect() }
    }
}
