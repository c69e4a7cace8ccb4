//! What a lane may ask about a revocation in the table, and the way back to the journal.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot};

use super::queue::Ticket;
use crate::engine::Engine;
use crate::model::{Entry, OpenRevocation, Outcome};
use crate::providers::{Claim, Lane, Withdrawn};
use crate::service::node::Node;

/// A quiet lane's outcomes go at once. A busy one has other calls to make, so they gather into fewer Kafka requests:
/// until a part of its attempts wait for the journal, or for this long.
const LONGEST_GATHERING: Duration = Duration::from_millis(100);
const ATTEMPTS_PER_GATHERED_OUTCOME: usize = 4;

/// Unbounded in type only: each sender waits in a lane's window until its outcome is acknowledged.
#[derive(Clone)]
pub struct Outcomes(mpsc::UnboundedSender<(Entry, oneshot::Sender<()>)>);

impl Outcomes {
    /// With the task that journals them.
    pub fn new(node: Arc<Node>, lane: Arc<Lane>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut receiver) = mpsc::unbounded_channel::<(Entry, oneshot::Sender<()>)>();
        let journalling = async move {
            let mut batch = Vec::new();
            while receiver.recv_many(&mut batch, usize::MAX).await > 0 {
                let gather = async {
                    while batch.len() < lane.attempts() / ATTEMPTS_PER_GATHERED_OUTCOME
                        && receiver.recv_many(&mut batch, usize::MAX).await > 0
                    {}
                };
                tokio::time::timeout(LONGEST_GATHERING, gather).await.unwrap_or_default();
                let (entries, waiters): (Vec<_>, Vec<_>) = batch.drain(..).unzip();
                if let Ok(pending) = node.submit(&entries) {
                    tokio::spawn(async move {
                        if pending.await.is_ok() {
                            waiters.into_iter().for_each(|waiter| waiter.send(()).unwrap_or_default());
                        }
                    });
                }
            }
        };
        (Self(sender), journalling)
    }

    async fn append(&self, entry: Entry) -> Result<(), Withdrawn> {
        let (waiter, acknowledged) = oneshot::channel();
        self.0.send((entry, waiter)).map_err(|_| Withdrawn)?;
        acknowledged.await.map_err(|_| Withdrawn)
    }
}

pub struct TableClaim {
    node: Arc<Node>,
    ticket: Ticket,
    revocation: OpenRevocation,
    outcomes: Outcomes,
}

/// The revocation, if it is open and may be attempted. The tenure is read under the table's lock, so that the handle is
/// never applied to a table restored since. So is `if_paused` called, so that a resumption cannot slip in before it.
async fn look_up(node: &Node, ticket: Ticket, if_paused: impl FnOnce()) -> Option<OpenRevocation> {
    let cell = &node.shards[ticket.shard as usize];
    let find = |engine: &Engine| {
        let same_tenure = cell.tenure.load(SeqCst) as u32 == ticket.tenure;
        let revocation = engine.open_revocation(ticket.handle).filter(|_| same_tenure)?;
        if engine.holds_back(&revocation.credential.provider) {
            if_paused();
            return None;
        }
        Some(revocation)
    };
    cell.read(find).await.ok()?
}

impl TableClaim {
    /// None if the revocation has closed, its shard has moved, or an operator has paused its provider.
    pub async fn new(node: Arc<Node>, ticket: Ticket, outcomes: Outcomes, if_paused: impl FnOnce()) -> Option<Self> {
        let revocation = look_up(&node, ticket, if_paused).await?;
        Some(Self { node, ticket, revocation, outcomes })
    }
}

#[async_trait]
impl Claim for TableClaim {
    fn revocation(&self) -> &OpenRevocation {
        &self.revocation
    }

    async fn is_current(&self) -> bool {
        look_up(&self.node, self.ticket, || ()).await.is_some()
            && self.node.shards[self.ticket.shard as usize].is_confirmed()
    }

    async fn journal(&self, outcome: Outcome) -> Result<(), Withdrawn> {
        let (credential, kind) = (&self.revocation.credential, <&str>::from(&outcome));
        self.outcomes.append(Entry::Outcome(credential.clone().into(), outcome)).await?;
        self.node.metrics.provider_outcomes.with_label_values(&[credential.provider.as_str(), kind]).inc();
        Ok(())
    }
}
