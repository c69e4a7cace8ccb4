//! The story of a run, a credential, an actor or a cause.
//!
//! The journal's bytes are searched for the id, which is far quicker than applying them. Only the stretch that holds
//! the story is then run through the engine, from the checkpoint before it.

mod consequences;
mod search;
mod story;
mod text;
mod timeline;

use anyhow::Result;
use serde::Serialize;

use self::search::Sightings;
use self::story::Story;
use self::timeline::Timeline;
use super::journal::Journal;
use crate::model::{Text, shard_of};

/// What an id is the id of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Topic {
    /// Or a family.
    Run,
    Credential,
    Actor,
    Cause,
}

#[derive(Serialize)]
pub struct Explanation {
    topic: Topic,
    id: Text,
    /// An actor's identity events, or a cause and all that came of it.
    timeline: Timeline,
    stories: Vec<Story>,
    /// There are earlier runs than those told of.
    has_more: bool,
}

impl Journal {
    /// With no `topic`, the id is taken for the first that the journal knows it as. At most `limit` runs are told of.
    pub fn explain(&self, id: &str, topic: Option<Topic>, limit: usize) -> Result<Option<Explanation>> {
        let explanation =
            |topic, timeline, stories, has_more| Explanation { topic, id: id.into(), timeline, stories, has_more };
        if matches!(topic, None | Some(Topic::Run)) {
            let stories = story::tell(self, &self.reader()?, shard_of(id, self.shards()), &[id.into()])?;
            if topic.is_some() || !stories.is_empty() {
                return Ok((!stories.is_empty()).then(|| explanation(Topic::Run, Timeline::default(), stories, false)));
            }
            self.progress.reset();
        }
        let Sightings { mut credential, mut actor, actor_changes, causes } = search::everywhere(self, id, limit)?;
        let known_as = [
            (Topic::Credential, !credential.is_empty()),
            (Topic::Actor, !actor.is_empty() || !actor_changes.is_empty()),
            (Topic::Cause, !causes.is_empty()),
        ];
        let known_as =
            known_as.into_iter().find(|(kind, is_known)| *is_known && topic.is_none_or(|topic| topic == *kind));
        self.progress.reset();
        let (topic, timeline, holders) = match known_as {
            None => return Ok(None),
            Some((Topic::Cause, _)) => {
                return Ok(Some(explanation(Topic::Cause, consequences::trace(self, id, causes)?, Vec::new(), false)));
            }
            Some((Topic::Actor, _)) => (Topic::Actor, actor_changes, &mut actor),
            Some((topic, _)) => (topic, Timeline::default(), &mut credential),
        };
        let (ids, has_more) = holders.take_latest();
        let on_shard =
            |shard| ids.iter().filter(|id| shard_of(id, self.shards()) == shard).cloned().collect::<Vec<_>>();
        let told = self.each_shard(|reader, shard| story::tell(self, reader, shard, &on_shard(shard)))?;
        let mut stories: Vec<_> = told.into_iter().flatten().collect();
        stories.sort_by_key(|story| ids.iter().position(|id| *id == story.id));
        if topic == Topic::Credential {
            stories.iter_mut().for_each(|story| story.narrow_to(id));
        }
        Ok(Some(explanation(topic, timeline, stories, has_more)))
    }
}
