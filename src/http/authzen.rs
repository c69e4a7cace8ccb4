//! OpenID AuthZEN 1.0: may this run do this now? Answered from memory, and nothing is journalled.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::HOST;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::auth::Caller;
use super::limits::read_json;
use super::{Api, Problem};
use crate::config::TokenRole;
use crate::model::{AccessRequested, Answer, Time};
use crate::service::Unavailable;

pub const EVALUATION: &str = "/access/v1/evaluation";
pub const EVALUATIONS: &str = "/access/v1/evaluations";
const ROLES: &[TokenRole] = &[TokenRole::Reader, TokenRole::Broker];
const MAX_EVALUATIONS: usize = 1000;
const EVALUATIONS_AT_ONCE: usize = 32;
/// A shard is held while it applies one record, and for longer only if Kafka does not take its commands.
const SHARD_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct Question {
    /// Type `run` with the run's id; or any other type with an actor's id, and `context.run_id`.
    subject: Option<Entity>,
    action: Option<Action>,
    /// Its type is the provider's name.
    resource: Option<Entity>,
    context: Option<Circumstances>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct Entity {
    r#type: String,
    id: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
struct Action {
    name: String,
}

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
struct Circumstances {
    run_id: Option<String>,
    attempt: Option<u32>,
    /// If given, it must be the run's.
    actor_id: Option<String>,
    /// If given, it must be the run's.
    purpose: Option<String>,
}

/// The top-level members are defaults for each evaluation.
#[derive(Deserialize, ToSchema)]
pub struct Questions {
    #[serde(flatten)]
    defaults: Question,
    #[serde(default)]
    evaluations: Vec<Question>,
    #[serde(default)]
    options: Options,
}

#[derive(Default, Deserialize, ToSchema)]
struct Options {
    #[serde(default)]
    evaluations_semantic: Semantic,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Semantic {
    #[default]
    ExecuteAll,
    DenyOnFirstDeny,
    PermitOnFirstPermit,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Evaluation {
    decision: bool,
    context: Grounds,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
enum Grounds {
    Decided { reason: Answer, retryable: bool, not_after: Option<Time> },
    Failed { error: Failure },
}

#[derive(Serialize, Deserialize, ToSchema)]
struct Failure {
    status: u16,
    message: String,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
pub enum Evaluations {
    Several { evaluations: Vec<Evaluation> },
    One(Evaluation),
}

#[derive(Serialize, ToSchema)]
pub struct Configuration {
    policy_decision_point: String,
    access_evaluation_endpoint: String,
    access_evaluations_endpoint: String,
}

impl Evaluation {
    fn new(reason: Answer, not_after: Option<Time>) -> Self {
        Self {
            decision: reason == Answer::Allowed,
            context: Grounds::Decided { reason, retryable: reason.is_retryable(), not_after },
        }
    }
}

impl Question {
    fn or(self, defaults: &Self) -> Self {
        Self {
            subject: self.subject.or_else(|| defaults.subject.clone()),
            action: self.action.or_else(|| defaults.action.clone()),
            resource: self.resource.or_else(|| defaults.resource.clone()),
            context: self.context.or_else(|| defaults.context.clone()),
        }
    }

    /// `None` if it names no run.
    fn as_request(&self) -> Result<Option<AccessRequested>, &'static str> {
        let subject = self.subject.as_ref().ok_or("`subject` is missing")?;
        let action = self.action.as_ref().ok_or("`action` is missing")?;
        let resource = self.resource.as_ref().ok_or("`resource` is missing")?;
        let context = self.context.as_ref();
        let (run_id, actor_id) = match subject.r#type.as_str() {
            "run" => (Some(&subject.id), context.and_then(|context| context.actor_id.as_ref())),
            _ => (context.and_then(|context| context.run_id.as_ref()), Some(&subject.id)),
        };
        Ok(run_id.map(|run_id| AccessRequested {
            run_id: run_id.into(),
            request_id: "".into(),
            provider: resource.r#type.as_str().into(),
            attempt: context.and_then(|context| context.attempt),
            actor_id: actor_id.map(Into::into),
            purpose: context.and_then(|context| context.purpose.as_ref()).map(Into::into),
            action: Some(action.name.as_str().into()),
            resource: Some(resource.id.as_str().into()),
            worker_id: None,
            continues: None,
            reason: None,
            cost: None,
            family: None,
            family_version: None,
        }))
    }
}

async fn evaluate(api: &Api, caller: &Caller, question: &Question) -> Result<Evaluation, &'static str> {
    let Some(request) = question.as_request()? else { return Ok(Evaluation::new(Answer::UnknownRun, None)) };
    let evaluation = async {
        let node = api.node()?;
        let shard = node.shard_for(&request.run_id);
        if !shard.is_owned() {
            let body = serde_json::to_vec(question).expect("every key is a string");
            return api.peers.ask_owner(shard, caller, EVALUATION, Some(body.into())).await?.json();
        }
        let now = node.clock.now().ok_or(Unavailable::Clock)?;
        let decided = tokio::time::timeout(SHARD_PATIENCE, shard.read(|engine| engine.evaluate(request, now))).await;
        let (reason, not_after) = decided.unwrap_or(Err(Unavailable::Shard))?;
        Ok(Evaluation::new(reason, not_after))
    };
    Ok(evaluation.await.unwrap_or_else(|_| Evaluation::new(Answer::StaleView, None)))
}

/// May this run do this now?
///
/// The gate's rules, but for budgets, renewals and families. Needs the `reader` or `broker` role.
#[utoipa::path(post, path = EVALUATION, request_body = Question, responses((status = 200, description = "Allowed or denied", body = Evaluation)))]
pub async fn evaluation(State(api): State<Arc<Api>>, caller: Caller, body: Body) -> Result<Json<Evaluation>, Problem> {
    caller.needs_one_of(ROLES)?;
    evaluate(&api, &caller, &read_json(body).await?).await.map(Json).map_err(Problem::bad_request)
}

/// Up to 1,000 evaluations in one call
#[utoipa::path(post, path = EVALUATIONS, request_body = Questions, responses((status = 200, description = "In the order asked", body = Evaluations)))]
pub async fn evaluations(
    State(api): State<Arc<Api>>,
    caller: Caller,
    body: Body,
) -> Result<Json<Evaluations>, Problem> {
    caller.needs_one_of(ROLES)?;
    let Questions { defaults, evaluations: questions, options } = read_json(body).await?;
    if questions.is_empty() {
        return evaluate(&api, &caller, &defaults)
            .await
            .map(|one| Json(Evaluations::One(one)))
            .map_err(Problem::bad_request);
    }
    if questions.len() > MAX_EVALUATIONS {
        return Err(Problem::bad_request(format!("`evaluations` has more than {MAX_EVALUATIONS} entries")));
    }
    let (api, caller, defaults) = (&api, &caller, &defaults);
    let answers =
        stream::iter(questions).map(|question| async move { evaluate(api, caller, &question.or(defaults)).await });
    let (mut answers, mut evaluations) = (answers.buffered(EVALUATIONS_AT_ONCE), Vec::new());
    while let Some(answer) = answers.next().await {
        let failed = |message: &str| Evaluation {
            decision: false,
            context: Grounds::Failed { error: Failure { status: 400, message: message.into() } },
        };
        let answer = answer.unwrap_or_else(failed);
        let stops_on = if answer.decision { Semantic::PermitOnFirstPermit } else { Semantic::DenyOnFirstDeny };
        evaluations.push(answer);
        if options.evaluations_semantic == stops_on {
            break;
        }
    }
    Ok(Json(Evaluations::Several { evaluations }))
}

/// AuthZEN discovery
#[utoipa::path(get, path = "/.well-known/authzen-configuration", responses((status = 200, description = "The endpoints", body = Configuration)))]
pub async fn configuration(
    State(api): State<Arc<Api>>,
    _: Caller,
    headers: HeaderMap,
) -> Result<Json<Configuration>, Problem> {
    // Clients check that it is the address that they used, which behind a proxy is not ours.
    let host = headers
        .get(HOST)
        .and_then(|host| host.to_str().ok())
        .ok_or_else(|| Problem::bad_request("`Host` is missing"))?;
    let is_behind_tls = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let base = format!("{}://{host}", if is_behind_tls { "https" } else { api.scheme });
    Ok(Json(Configuration {
        access_evaluation_endpoint: format!("{base}{EVALUATION}"),
        access_evaluations_endpoint: format!("{base}{EVALUATIONS}"),
        policy_decision_point: base,
    }))
}
