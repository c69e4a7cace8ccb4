//! `runbound check`

use std::process::ExitCode;

use anyhow::Result;

use super::SettingsArgs;
use crate::service::check;

/// Validate the settings, and try Kafka and each provider without changing anything
#[derive(clap::Args)]
#[command(after_help = "Exits 1 if anything needs mending.\n\nExample:\n  runbound check --config runbound.toml")]
pub struct Args {
    /// Kafka's bootstrap servers, separated by commas [default: localhost:9092]
    #[arg(long, env = "RUNBOUND_BROKERS", value_name = "LIST")]
    brokers: Option<String>,
    #[command(flatten)]
    settings: SettingsArgs,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let mut settings = args.settings.load()?;
    settings.kafka.brokers = args.brokers.unwrap_or(settings.kafka.brokers);
    let runtime = tokio::runtime::Runtime::new()?;
    let providers: Vec<_> = (settings.providers.iter())
        .map(|(name, provider)| runtime.spawn(check::provider(name.to_string(), provider.clone())))
        .collect();
    let mut checks = check::kafka(&settings);
    for provider in providers {
        checks.push(runtime.block_on(provider)?);
    }
    for (what, found) in &checks {
        match found {
            Ok(found) => println!("ok      {what}: {found}"),
            Err(error) => println!("FAILED  {what}: {error:#}"),
        }
    }
    Ok(if checks.iter().all(|(_, found)| found.is_ok()) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
