//! The routes by which a hub or a run is watched: its dashboard, its metrics and its traces.

use std::sync::Arc;

use actix_web::http::{StatusCode, header};
use actix_web::web::{self, Data, Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;

use super::Problem;
use super::snapshot::Subject;
use crate::machine::random_hex;
use crate::serving::Guard;
use crate::tracking::{Filter, Trace};

const PAGE: &str = include_str!("dashboard/page.html");
const STYLE: &str = include_str!("dashboard/style.css");
const SCRIPT: &str = include_str!("dashboard/script.js");

pub(super) struct Monitor {
    pub guard: Guard,
    pub subject: Subject,
}

impl Monitor {
    pub fn add_to(self: Arc<Self>, routes: &mut web::ServiceConfig) {
        routes
            .app_data(Data::from(self))
            .route("/", web::get().to(page))
            .route("/metrics", web::get().to(metrics))
            .route("/v1/dashboard", web::get().to(snapshot))
            .route("/v1/trace", web::get().to(trace));
    }
}

/// Looks at the subject on a thread that may block.
async fn look<T: Send + 'static>(
    monitor: Data<Monitor>,
    request: &HttpRequest,
    work: impl FnOnce(&Subject) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    monitor.guard.check(request)?;
    web::block(move || work(&monitor.subject))
        .await
        .map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

/// It holds no data, so it goes with a 401 too, and then asks for the token.
async fn page(monitor: Data<Monitor>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let status = match monitor.guard.check(&request) {
        Ok(()) => StatusCode::OK,
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => refusal.status,
        Err(refusal) => return Err(refusal.into()),
    };
    let nonce =
        random_hex(16).map_err(|error| Problem::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    let policy = format!(
        "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; img-src data:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    );
    let page = PAGE
        .replace("<!-- style -->", &format!("<style nonce=\"{nonce}\">\n{STYLE}</style>"))
        .replace(
            "<!-- script -->",
            &format!("<script type=\"module\" nonce=\"{nonce}\">\n{SCRIPT}</script>"),
        );
    Ok(HttpResponse::build(status)
        .content_type("text/html; charset=utf-8")
        .insert_header((header::CONTENT_SECURITY_POLICY, policy))
        .body(page))
}

async fn metrics(monitor: Data<Monitor>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    Ok(look(monitor, &request, |subject| Ok(subject.metrics()?)).await?.into_response())
}

async fn snapshot(
    monitor: Data<Monitor>,
    request: HttpRequest,
) -> Result<Json<serde_json::Value>, Problem> {
    look(monitor, &request, |subject| Ok(subject.snapshot()?)).await.map(Json)
}

#[derive(Deserialize)]
struct Wanted {
    reference: String,
}

async fn trace(
    monitor: Data<Monitor>,
    request: HttpRequest,
    Query(Wanted { reference }): Query<Wanted>,
) -> Result<Json<Trace>, Problem> {
    let trace = move |subject: &Subject| {
        let untracked =
            "nothing is tracked; start a run with --track, or give a hub a [tracking] table";
        let backend = subject
            .shipper()
            .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, untracked))?
            .backend();
        let trace = backend.trace(&Filter { reference: Some(reference), ..Filter::default() });
        trace.map_err(|error| {
            Problem::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("cannot use the events in {backend}: {error}"),
            )
        })
    };
    look(monitor, &request, trace).await.map(Json)
}

impl crate::serving::Site for Monitor {
    fn add_routes(self: Arc<Self>, routes: &mut web::ServiceConfig) {
        self.add_to(routes);
    }

    fn drain(&self) -> futures_util::future::LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}
