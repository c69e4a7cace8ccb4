//! What HTTP calls need of a shard that this instance owns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::node::{Node, ShardCell, ShardState, Unavailable};
use crate::kafka::Receipt;
use crate::model::{Body, Decision, Entry, Event, Finding, Time, shard_of};

const DECISION_PATIENCE: Duration = Duration::from_millis(1500);
const CATCH_UP_PATIENCE: Duration = Duration::from_millis(500);

/// A call's place among those that wait. If it is dropped unanswered, a permit given to it must go back.
struct Waiting<'a> {
    node: &'a Node,
    ticket: u64,
    abandonment: Option<Entry>,
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.node.waiting.lock().remove(&self.ticket);
        if let Some(abandonment) = &self.abandonment {
            // If this cannot be journalled either, the permit lapses, and the family fails closed.
            let _ = self.node.submit([abandonment]);
        }
    }
}

impl ShardCell {
    /// Whether a record journalled now would be applied in good time.
    fn keeps_up(&self) -> bool {
        matches!(&*self.state.lock(), ShardState::Serving(status) if Time::now() - status.watermark <= status.max_staleness)
    }
}

impl Node {
    pub fn shard_for(&self, key: &str) -> &ShardCell {
        &self.shards[shard_of(key, self.shard_count()) as usize]
    }

    /// Journals an `access.requested`, and waits for the engine to come to it. So it sees all that was journalled before.
    pub async fn decide(&self, mut request: Event) -> Result<Decision, Unavailable> {
        let Body::AccessRequested(asked) = &request.body else { unreachable!("the route takes nothing else") };
        if !self.shard_for(&asked.run_id).keeps_up() {
            return Err(Unavailable::Shard);
        }
        let (ticket, (answer, answered)) = (getrandom::u64().map_err(|_| Unavailable::Journal)?, oneshot::channel());
        let abandonment = asked.family.clone().map(|family| Entry::Abandoned {
            run_id: asked.run_id.clone(),
            request_id: asked.request_id.clone(),
            family,
            ticket,
        });
        request.caller.iter_mut().for_each(|caller| caller.ticket = Some(ticket));
        self.waiting.lock().insert(ticket, answer);
        let mut waiting = Waiting { node: self, ticket, abandonment };
        self.submit([&Entry::Event(request.into())])?;
        let decision =
            timeout(DECISION_PATIENCE, answered).await.ok().and_then(Result::ok).ok_or(Unavailable::Journal)?;
        waiting.abandonment = None;
        Ok(decision)
    }

    /// Waits, briefly, until the key's shard has applied what its journal holds now. In an outage, memory must do.
    pub async fn catch_up(self: &Arc<Self>, key: &str) {
        self.catch_up_on(shard_of(key, self.shard_count())).await;
    }

    pub async fn catch_up_on(self: &Arc<Self>, number: u32) {
        let shard = &self.shards[number as usize];
        let caught_up = async {
            let end = self.journal_end(number).await?;
            while shard.driver.read().await.as_ref()?.next_offset() < end {
                sleep(Duration::from_millis(1)).await;
            }
            Some(())
        };
        if shard.keeps_up() {
            let _ = timeout(CATCH_UP_PATIENCE, caught_up).await;
        }
    }

    /// Calls that wait together share one question to the brokers, asked after each of them came.
    async fn journal_end(self: &Arc<Self>, number: u32) -> Option<u64> {
        let (node, called) = (self.clone(), Instant::now());
        let mut known = self.shards[number as usize].journal_end.lock().await;
        if known.is_none_or(|(asked, _)| asked <= called) {
            let asked = Instant::now();
            let end = spawn_blocking(move || node.admin.end_of(&node.connection.names.journal, number));
            *known = Some((asked, end.await.ok()?.ok()?));
        }
        known.map(|(_, end)| end)
    }

    /// For findings about an HTTP body. The call does not wait for them, nor fail without them.
    pub fn report(&self, finding: &Finding) {
        let mut json = Vec::new();
        finding.write_json(Time::now(), &mut json);
        self.output.try_send(&self.connection.names.audit, None, finding.subject(), &json, &Receipt::new().0);
        self.metrics.findings.with_label_values(&[<&str>::from(finding.finding)]).inc();
    }
}
