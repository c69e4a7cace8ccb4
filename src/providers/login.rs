//! A login that a lane's attempts share, until it is due for renewal or the provider rejects it.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::driver::Fault;

/// Attempts that queued behind a failed login share its failure, or each would wait out a timeout in turn.
const FAILURE_SHARED_FOR: Duration = Duration::from_millis(50);

pub(super) struct SharedLogin<T>(Mutex<Option<Kept<T>>>);

struct Kept<T> {
    login: Result<Arc<T>, Fault>,
    until: Instant,
}

impl<T> Default for SharedLogin<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> SharedLogin<T> {
    /// `log_in` gives the login and how long to keep it.
    pub async fn get(&self, log_in: impl Future<Output = Result<(T, Duration), Fault>>) -> Result<Arc<T>, Fault> {
        let mut kept = self.0.lock().await;
        if let Some(kept) = kept.as_ref().filter(|kept| Instant::now() < kept.until) {
            return kept.login.clone();
        }
        let (login, lifetime) = match log_in.await {
            Ok((login, lifetime)) => (Ok(Arc::new(login)), lifetime.min(Duration::from_secs(86_400))),
            Err(fault @ Fault::Unavailable { .. }) => (Err(fault), FAILURE_SHARED_FOR),
            Err(fault) => (Err(Fault::unavailable(fault.to_string())), FAILURE_SHARED_FOR),
        };
        *kept = Some(Kept { login: login.clone(), until: Instant::now() + lifetime });
        login
    }

    /// Leaves a newer login alone.
    pub async fn discard(&self, rejected: &Arc<T>) {
        self.0.lock().await.take_if(|kept| kept.login.as_ref().is_ok_and(|login| Arc::ptr_eq(login, rejected)));
    }
}
