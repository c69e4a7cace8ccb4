//! `runbound serve`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tracing::info;

use super::SettingsArgs;
use crate::config::Settings;
use crate::service::Service;
use crate::{http, telemetry};

/// Read events from Kafka, and revoke what they call for
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  runbound serve --brokers localhost:9092\n  runbound serve --config runbound.toml")]
pub struct Args {
    /// Kafka's bootstrap servers, separated by commas [default: localhost:9092]
    #[arg(long, env = "RUNBOUND_BROKERS", value_name = "LIST")]
    brokers: Option<String>,
    /// Where checkpoints are kept between restarts [default: runbound-state]
    #[arg(long, env = "RUNBOUND_STATE_DIR", value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// The HTTP address [default: 127.0.0.1:8420]
    #[arg(long, env = "RUNBOUND_LISTEN", value_name = "ADDR", value_parser = socket_address)]
    listen: Option<SocketAddr>,
    /// Use an embedded broker, and keep nothing
    #[arg(long, conflicts_with_all = ["brokers", "state_dir"])]
    dev: bool,
    #[command(flatten)]
    settings: SettingsArgs,
}

fn socket_address(text: &str) -> std::io::Result<SocketAddr> {
    std::net::ToSocketAddrs::to_socket_addrs(text)?.next().ok_or(std::io::ErrorKind::NotFound.into())
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut settings = args.settings.load()?;
    settings.kafka.brokers = args.brokers.unwrap_or(settings.kafka.brokers);
    settings.state_dir = args.state_dir.map_or(settings.state_dir, Into::into);
    settings.http.listen = args.listen.unwrap_or(settings.http.listen);
    telemetry::start_logging("info");
    let runtime = tokio::runtime::Runtime::new()?;
    let served = runtime.block_on(serve(settings, args.dev));
    // Threads that wait for a Kafka that is away must not keep the process.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(settings: Settings, dev: bool) -> Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let listen = settings.http.listen;
    let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
    let address = format!("http://{}", listener.local_addr()?);
    info!(address, "listening");
    let service = Service::start(settings, address, dev)?;
    tokio::spawn(axum::serve(listener, http::router(service.clone())).into_future());
    tokio::select! {
        error = service.failed() => return Err(error),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    info!("stopping");
    Ok(tokio::task::spawn_blocking(move || service.stop()).await?)
}
