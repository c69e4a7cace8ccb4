//! Accepts connections, with TLS if it is set up, and bounds how many there are and how long they may idle.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_openssl::SslStream;
use tracing::{debug, warn};

use crate::config::{HttpSettings, Settings};

const MAX_CONNECTIONS: usize = 4096;
const MAX_HEADER_BYTES: usize = 64 * 1024;
/// For a TLS handshake, and for each request's headers to arrive.
pub const IDLE_TIME: Duration = Duration::from_secs(75);

pub struct Server {
    listener: TcpListener,
    tls: Option<SslAcceptor>,
    /// Where other instances reach this one.
    pub address: String,
}

pub fn scheme(settings: &HttpSettings) -> &'static str {
    if settings.tls_cert_file.is_some() { "https" } else { "http" }
}

impl Server {
    pub async fn bind(Settings { http, kafka, .. }: &Settings) -> Result<Self> {
        let tls = http.tls_cert_file.as_ref().zip(http.tls_key_file.as_ref()).map(|(chain, key)| {
            let mut tls = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
            tls.set_certificate_chain_file(&**chain)
                .with_context(|| format!("`http.tls_cert_file`: cannot use {}", chain.display()))?;
            let keyed = tls.set_private_key_file(&**key, SslFiletype::PEM).and_then(|()| tls.check_private_key());
            keyed.with_context(|| format!("`http.tls_key_file`: cannot use {}", key.display()))?;
            anyhow::Ok(tls.build())
        });
        let tls = tls.transpose()?;
        let listener =
            TcpListener::bind(http.listen).await.with_context(|| format!("cannot listen on {}", http.listen))?;
        let mut local = listener.local_addr()?;
        if !local.ip().is_loopback() && tls.is_none() && !http.tokens.is_empty() {
            warn!(
                "tokens cross the network in the clear unless a proxy or mesh encrypts them; see `http.tls_cert_file`"
            );
        }
        if local.ip().is_unspecified() && http.advertise.is_none() {
            local.set_ip(address_towards(local, &kafka.brokers).unwrap_or([127, 0, 0, 1].into()));
        }
        Ok(Self {
            listener,
            tls,
            address: http.advertise.clone().unwrap_or_else(|| format!("{}://{local}", scheme(http))),
        })
    }

    pub async fn run(self, router: Router) {
        let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            match self.listener.accept().await {
                Ok((stream, _)) => {
                    let (tls, router) = (self.tls.clone(), router.clone());
                    tokio::spawn(async move {
                        connection(stream, tls, router)
                            .await
                            .unwrap_or_else(|error| debug!("a connection ended: {error}"));
                        drop(place);
                    });
                }
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

/// The address of ours that the brokers see, which is the likeliest to work for other instances. Nothing is sent.
fn address_towards(local: SocketAddr, brokers: &str) -> Option<IpAddr> {
    let socket = UdpSocket::bind((local.ip(), 0)).ok()?;
    brokers.split(',').find_map(|broker| socket.connect(broker.trim()).ok())?;
    Some(socket.local_addr().ok()?.ip().to_canonical())
}

async fn connection(stream: TcpStream, tls: Option<SslAcceptor>, router: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = tls else { return answer(stream, router).await };
    let mut stream = SslStream::new(Ssl::new(tls.context())?, stream)?;
    tokio::time::timeout(IDLE_TIME, Pin::new(&mut stream).accept()).await??;
    answer(stream, router).await
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, router: Router) -> Result<()> {
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(MAX_HEADER_BYTES);
    Ok(http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await?)
}
