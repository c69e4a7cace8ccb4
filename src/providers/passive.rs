//! The kinds that call nobody.

use async_trait::async_trait;

use super::driver::{Attempt, Driver, Fault, Verdict};
use crate::model::Outcome;

/// `kafka` with `confirm = false`: the command on the topic is all there is.
pub(super) struct UnconfirmedTopic;

#[async_trait]
impl Driver for UnconfirmedTopic {
    async fn revoke(&self, _: &mut Attempt<'_>) -> Result<Verdict, Fault> {
        Ok(Verdict::Final(Outcome::Delivered))
    }

    async fn check(&self) -> Result<String, Fault> {
        Ok("served by the command topic, and never confirmed".into())
    }
}

/// `expiry-only`: credentials that nothing can revoke, such as those of AWS STS.
pub(super) struct ExpiryOnly;

#[async_trait]
impl Driver for ExpiryOnly {
    async fn revoke(&self, attempt: &mut Attempt<'_>) -> Result<Verdict, Fault> {
        Ok(Verdict::Final(attempt.exposed_until_expiry("its provider cannot revoke")))
    }

    async fn check(&self) -> Result<String, Fault> {
        Ok("cannot revoke; its credentials are shown as exposed until they expire".into())
    }
}
