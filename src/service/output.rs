//! Writes to runbound's own topics under one receipt, so that a thread knows when all that it has said is safe.

use std::collections::VecDeque;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use prometheus::local::LocalIntCounterVec;
use tokio::sync::oneshot::error::TryRecvError;

use super::node::Node;
use super::pace::Pace;
use crate::kafka::{Pending, Receipt, Writer};
use crate::model::{Command, Finding, Rejection, Time};

/// `P` is the thread's progress: what it may commit once the records that it sent before are acknowledged.
pub struct Output<P> {
    pub node: Arc<Node>,
    receipt: Receipt,
    current: Pending,
    unsettled: VecDeque<(Pending, P)>,
    buffer: Vec<u8>,
    commands: LocalIntCounterVec,
    pace: Pace,
}

impl<P> Output<P> {
    pub fn new(node: Arc<Node>) -> Self {
        let ((receipt, current), commands) = (Receipt::new(), node.metrics.commands.local());
        Self {
            node,
            receipt,
            current,
            unsettled: VecDeque::new(),
            buffer: Vec::new(),
            commands,
            pace: Pace::new(Instant::now()),
        }
    }

    /// Starts on the next journal record, or the next stride of source records.
    pub fn begin_input(&mut self, is_backlog: bool) {
        self.pace.begin_input(is_backlog, Instant::now());
    }

    fn writer(&self, in_bulk: bool) -> &Writer {
        if in_bulk { &self.node.bulk_output } else { &self.node.output }
    }

    pub fn journal(&self, shard: u32, record: &[u8]) {
        self.node.journal.send(&self.node.connection.names.journal, Some(shard), None, record, &self.receipt);
    }

    pub fn command(&mut self, command: &Command<'_>) {
        let in_bulk = self.pace.is_next_command_in_bulk(|| {
            !self.receipt.is_awaited() && self.unsettled.iter().all(|(pending, _)| !pending.is_empty())
        });
        self.buffer.clear();
        let header = match &self.node.avro_commands {
            Some(avro) => avro.write(command, &mut self.buffer),
            None => {
                command.write_json(&mut self.buffer);
                None
            }
        };
        let (writer, topic) = (self.writer(in_bulk), &self.node.connection.names.commands);
        match header {
            Some(header) => writer.send_with_header(topic, command.subject, header, &self.buffer, &self.receipt),
            None => writer.send(topic, None, Some(command.subject), &self.buffer, &self.receipt),
        }
        self.commands.with_label_values(&[command.command_type(), command.reason()]).inc();
    }

    pub fn finding(&mut self, time: Time, finding: &Finding) {
        self.buffer.clear();
        finding.write_json(time, &mut self.buffer);
        let in_bulk = self.pace.is_next_in_bulk();
        self.writer(in_bulk).send(
            &self.node.connection.names.audit,
            None,
            finding.subject(),
            &self.buffer,
            &self.receipt,
        );
        self.node.metrics.findings.with_label_values(&[<&str>::from(finding.finding)]).inc();
    }

    pub fn rejection(&mut self, rejection: &Rejection) {
        self.buffer.clear();
        rejection.write_json(Time::now(), &mut self.buffer);
        let in_bulk = self.pace.is_next_in_bulk();
        self.writer(in_bulk).send(&self.node.connection.names.rejected, None, None, &self.buffer, &self.receipt);
    }

    /// Ties `progress` to everything sent so far.
    pub fn seal(&mut self, progress: P) {
        self.commands.flush();
        let (receipt, pending) = Receipt::new();
        self.receipt = receipt;
        self.unsettled.push_back((std::mem::replace(&mut self.current, pending), progress));
    }

    /// The latest progress whose records, and all before them, are acknowledged. A failed write holds it for good.
    pub fn settled(&mut self) -> Option<P> {
        let mut latest = None;
        while let Some((pending, _)) = self.unsettled.front_mut() {
            match pending.try_recv() {
                Ok(_) => latest = self.unsettled.pop_front().map(|(_, progress)| progress),
                Err(TryRecvError::Empty | TryRecvError::Closed) => break,
            }
        }
        latest
    }

    /// Waits for everything to be acknowledged, and returns the progress unless the deadline came first.
    pub fn finish(&mut self, progress: P, deadline: Option<Instant>) -> Option<P> {
        self.seal(progress);
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            match self.settled() {
                Some(last) if self.unsettled.is_empty() => return Some(last),
                _ => thread::sleep(Duration::from_millis(1)),
            }
        }
        None
    }
}
