//! A scripted HTTP server: a webhook's receiver, and the answers that no real server here can be made to give.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;

use super::secret_file;

pub const WEBHOOK_SECRET: &str = "whsec_cnVuYm91bmQgdGVzdHMgc2lnbiB3aXRoIHRoaXM=";

#[derive(Clone)]
pub struct Call {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: String,
}

pub struct Receiver {
    pub url: String,
    calls: Arc<Mutex<Vec<Call>>>,
    _runtime: Runtime,
}

impl Call {
    /// As judged by the Standard Webhooks project's own library.
    pub fn is_signed_with(&self, secret: &str) -> bool {
        standardwebhooks::Webhook::new(secret).unwrap().verify(self.body.as_bytes(), &self.headers).is_ok()
    }
}

impl Receiver {
    pub fn start<R: IntoResponse>(answer: impl FnMut(&Call) -> R + Send + 'static) -> Self {
        let (calls, answer) = (Arc::<Mutex<Vec<Call>>>::default(), Arc::new(Mutex::new(answer)));
        let log = calls.clone();
        let handler = move |uri, headers, body| {
            let call = Call { uri, headers, body };
            let response: Response = answer.lock()(&call).into_response();
            log.lock().push(call);
            std::future::ready(response)
        };
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        runtime.spawn(axum::serve(listener, Router::new().fallback(handler)).into_future());
        Self { url, calls, _runtime: runtime }
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().clone()
    }

    pub fn webhook_settings(&self, secret: &str) -> String {
        format!("kind = 'webhook'\nurl = '{}/hook?key=in-the-url'\nsecret_file = {:?}\n", self.url, secret_file(secret))
    }
}
