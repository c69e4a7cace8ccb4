//! The `[rules]` settings. They change decisions, so they reach the engine through the journal.

use serde::{Deserialize, Serialize};

use super::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    pub settle: Span,
    pub clock_skew: Span,
    pub orphan_grace: Span,
    pub cancel_grace: Span,
    pub max_silence: Span,
    pub max_wait: Span,
    pub renewal_overlap: Span,
    pub expiry_leeway: Span,
    pub permit_ttl: Span,
    pub family_linger: Span,
    pub overdue_after: Span,
    pub max_staleness: Span,
    pub ended_retention: Span,
    pub change_retention: Span,
    pub hold_retention: Span,
    pub audit_retention: Span,
    pub required_terms: Vec<Term>,
}

/// A term of `run.started` that the gate can insist on.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Term {
    ActorId,
    ActorAliases,
    AgentId,
    Purpose,
    AllowedActions,
    ResourceScope,
    AuthorizationRef,
    Roles,
    PolicyId,
    PolicyVersion,
    TaskExpiresAt,
    AuthorizationExpiresAt,
    HeartbeatTimeoutSeconds,
    ParentRunId,
    MaxGrants,
    MaxCost,
}

impl Default for Rules {
    fn default() -> Self {
        const DAY: i64 = 24 * 60 * 60;
        Self {
            settle: Span::seconds(2),
            clock_skew: Span::seconds(2),
            orphan_grace: Span::seconds(5 * 60),
            cancel_grace: Span::seconds(60),
            max_silence: Span::seconds(DAY),
            max_wait: Span::seconds(30 * DAY),
            renewal_overlap: Span::seconds(30),
            expiry_leeway: Span::seconds(60),
            permit_ttl: Span::seconds(30),
            family_linger: Span::seconds(30),
            overdue_after: Span::seconds(5 * 60),
            max_staleness: Span::seconds(10),
            ended_retention: Span::seconds(DAY),
            change_retention: Span::seconds(DAY),
            hold_retention: Span::seconds(100 * DAY),
            audit_retention: Span::seconds(100 * DAY),
            required_terms: Vec::new(),
        }
    }
}
