//! Caps on what a row keeps. Passing one never loses a credential; `docs/rules.md` says what it does cost.

/// Confirmations that came before their grants. A further one is not kept, so its grant gets a needless command.
pub const MAX_EARLY_CONFIRMATIONS: usize = 10_000;
/// Request ids that spent budget. A further one is not kept, so its repeat spends again.
pub const MAX_COUNTED_REQUESTS: usize = 10_000;
/// Open actions, and likewise confirmed ones. They bear only on a finding.
pub const MAX_ACTIONS: usize = 10_000;
/// Waits, and likewise cancellations. A later wait takes every grant that the oldest would have.
pub const MAX_STEPS: usize = 1_000;
/// Past this many changes, a run keeps only those that take something more from it.
pub const MAX_REDUNDANT_CHANGES: usize = 256;
/// Allowed renewals that a run shows as in progress.
pub const MAX_UNREPORTED_RENEWALS: usize = 256;
/// How many of a family's rotations, or failed renewals, back a repeat is recognised.
pub const MAX_REMEMBERED_RENEWALS: usize = 1_000;
/// A finished row with more items than this is too costly to unpack for each late event.
pub const MAX_PACKED_ITEMS: usize = 64;
