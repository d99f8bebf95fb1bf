//! Long work: follows a 202 until the job has a result. The pool's deadline bounds the wait.

use std::time::{Duration, Instant};

use chunkrelay_actors::{Failure, FailureKind};
use reqwest::header::LOCATION;
use reqwest::{Method, Request, Response, StatusCode, Url};
use serde::Deserialize;

use super::classify::retry_after;
use super::client::{Client, read_body};

/// The pause between polls is a tenth of the time so far, within these bounds.
const LEAST_PAUSE: Duration = Duration::from_millis(10);
const MOST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
struct Job {
    status: String,
    result: Option<String>,
    error: Option<serde_json::Value>,
}

/// The reply that holds the result of the job that `accepted` announced.
pub(super) async fn result_of(client: &Client, accepted: Response) -> Result<Response, Failure> {
    let url = location_of(&accepted)?;
    let started = Instant::now();
    let mut asked_pause = retry_after(accepted.headers());
    read_body(accepted).await?;
    loop {
        pause(started, asked_pause).await;
        let response = get(client, &url, started).await?;
        asked_pause = retry_after(response.headers());
        let job: Job = serde_json::from_slice(&read_body(response).await?)
            .map_err(|error| fault(format!("the job's status cannot be read: {error}")))?;
        match (job.status.as_str(), job.result) {
            ("queued" | "processing", _) => {}
            ("finished", Some(result)) => {
                return get(client, &on_same_origin(&url, &result)?, started).await;
            }
            ("finished", None) => return Err(fault("the job finished with no result URL")),
            ("failed", _) => {
                let words = job.error.as_ref().map_or_else(|| "no reason given".into(), words_in);
                return Err(client.reported("the job failed", &words));
            }
            (other, _) => return Err(client.reported("the job has an unknown status", other)),
        }
    }
}

pub(super) fn location_of(accepted: &Response) -> Result<Url, Failure> {
    let location = accepted.headers().get(LOCATION).and_then(|value| value.to_str().ok());
    let location = location.ok_or_else(|| fault("HTTP 202 with no Location to poll"))?;
    on_same_origin(accepted.url(), location)
}

/// A string's content, and any other value's JSON.
pub(super) fn words_in(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

/// How long to leave a job alone that has taken `so_far`.
pub fn poll_pause(so_far: Duration) -> Duration {
    (so_far / 10).clamp(LEAST_PAUSE, MOST_PAUSE)
}

async fn pause(started: Instant, asked: Option<Duration>) {
    tokio::time::sleep(poll_pause(started.elapsed()).max(asked.unwrap_or_default())).await;
}

/// A server that is too busy to tell still has the job, so it is asked again.
async fn get(client: &Client, url: &Url, started: Instant) -> Result<Response, Failure> {
    loop {
        let response = client.send(|| Request::new(Method::GET, url.clone())).await?;
        match response.status() {
            status if status.is_success() => return Ok(response),
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                return Err(fault("the server has forgotten the job"));
            }
            _ => match client.refusal(response).await {
                Failure { kind: FailureKind::Busy { retry_after }, .. } => {
                    pause(started, retry_after).await;
                }
                failure => return Err(failure),
            },
        }
    }
}

/// Credentials go with every request, so none may leave the server that they are for.
fn on_same_origin(base: &Url, reference: &str) -> Result<Url, Failure> {
    base.join(reference).ok().filter(|url| url.origin() == base.origin()).ok_or_else(|| {
        let message = "the job's URL is not on the server's own origin; have it send a path";
        Failure::new(FailureKind::Misconfigured, message)
    })
}

fn fault(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Fault, message)
}
