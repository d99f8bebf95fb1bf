//! The routes by which a hub or a run is watched: its dashboard, its metrics and its traces.

use std::sync::Arc;

use actix_web::http::StatusCode;
use actix_web::web::{self, Data, Json, Query};
use actix_web::{HttpRequest, HttpResponse};
use futures_util::future::LocalBoxFuture;
use serde::Deserialize;

use super::Problem;
use super::subject::Subject;
use crate::serving::{Guard, Site};
use crate::tracking::{Filter, Trace};

pub(super) struct Monitor {
    pub guard: Guard,
    pub subject: Subject,
}

impl Site for Monitor {
    fn add_routes(self: Arc<Self>, routes: &mut web::ServiceConfig) {
        routes
            .app_data(Data::from(self))
            .route("/", web::get().to(page))
            .route("/metrics", web::get().to(metrics))
            .route("/v1/dashboard", web::get().to(snapshot))
            .route("/v1/trace", web::get().to(trace));
    }

    fn drain(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {})
    }
}

/// Looks at the subject on a thread that may block.
async fn look<T: Send + 'static>(
    monitor: Data<Monitor>,
    request: &HttpRequest,
    work: impl FnOnce(&Subject) -> Result<T, Problem> + Send + 'static,
) -> Result<T, Problem> {
    monitor.guard.check(request)?;
    web::block(move || work(&monitor.subject)).await.map_err(Problem::internal)?
}

/// It holds no data, so it goes with a 401 too, and then asks for the token.
async fn page(monitor: Data<Monitor>, request: HttpRequest) -> Result<HttpResponse, Problem> {
    let status = match monitor.guard.check(&request) {
        Ok(()) => StatusCode::OK,
        Err(refusal) if refusal.status == StatusCode::UNAUTHORIZED => refusal.status,
        Err(refusal) => return Err(refusal.into()),
    };
    super::page::response(status).map_err(Problem::internal)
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
    look(monitor, &request, |subject| trace_of(subject, reference)).await.map(Json)
}

fn trace_of(subject: &Subject, reference: String) -> Result<Trace, Problem> {
    let Some(shipper) = subject.shipper() else {
        let why = "nothing is tracked; start a run with --track, or give a hub a [tracking] table";
        return Err(Problem::new(StatusCode::NOT_FOUND, why));
    };
    let backend = shipper.backend();
    backend.trace(&Filter { reference: Some(reference), ..Filter::default() }).map_err(|error| {
        let why = format!("cannot use the events in {backend}: {error}");
        Problem::new(StatusCode::SERVICE_UNAVAILABLE, why)
    })
}
