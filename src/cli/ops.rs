//! `runbound ops`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::config::{read_secret, read_text};

const TOKEN_VARIABLE: &str = "RUNBOUND_TOKEN";
/// Longer than an instance itself waits for the journal.
const TIMEOUT: Duration = Duration::from_secs(15);

/// Take an operator's action, which is journalled with who took it and why
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  runbound ops acknowledge-gap --token-file operator.token --why \"events sent again\""
)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// Any instance
    #[arg(long, global = true, env = "RUNBOUND_URL", default_value = "http://127.0.0.1:8420")]
    url: reqwest::Url,
    /// Holds a token with the operator role [default: the token in $RUNBOUND_TOKEN]
    #[arg(long, global = true, env = "RUNBOUND_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Signs the instance's certificate, if the system's authorities do not
    #[arg(long, global = true, env = "RUNBOUND_CA_FILE", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Accept that source records were destroyed unread, which opens the gate and resumes orphaning
    AcknowledgeGap(Why),
}

#[derive(clap::Args)]
struct Why {
    /// The reason, for the audit trail
    #[arg(long, value_name = "TEXT")]
    why: String,
}

impl Verb {
    /// Its route under `/v1/ops/`, and its body.
    fn call(&self) -> (&'static str, Value) {
        match self {
            Self::AcknowledgeGap(Why { why }) => ("acknowledge-gap", json!({"why": why})),
        }
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (verb, body) = args.verb.call();
    let answer = tokio::runtime::Runtime::new()?.block_on(post(&args, verb, &body))?;
    println!("{verb}: journalled as {}", answer["by"].as_str().unwrap_or_default());
    Ok(ExitCode::SUCCESS)
}

async fn post(args: &Args, verb: &str, body: &Value) -> Result<Value> {
    let file = args.token_file.clone().map(Into::into);
    let token = read_secret("token", file.as_ref(), file.is_none().then_some(TOKEN_VARIABLE))
        .with_context(|| format!("an operator's token is needed, in --token-file or ${TOKEN_VARIABLE}"))?;
    let mut client = reqwest::Client::builder().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none());
    if let Some(file) = &args.ca_file {
        client = client.tls_certs_only(reqwest::Certificate::from_pem_bundle(read_text(file)?.as_bytes())?);
    }
    let url = format!("{}/v1/ops/{verb}", args.url.as_str().trim_end_matches('/'));
    let request = client.build()?.post(url).bearer_auth(token.expose_secret()).json(body);
    let response = request.send().await.context("cannot reach runbound")?;
    let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
    ensure!(status.is_success(), "{status}: {}", answer["detail"].as_str().unwrap_or("that is not runbound's API"));
    Ok(answer)
}
