//! The API's routes. Their comments are its OpenAPI description.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::http::{StatusCode, header};
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{self, Data, Json, Path, Payload, Query};
use actix_web::{HttpRequest, HttpResponse};
use serde::Deserialize;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};
use utoipa::{IntoParams, OpenApi};

use super::{Api, Problem, body};
use crate::consolidate::Inspection;
use crate::hub::{
    Hub, Job, JobFilter, JobPage, JobView, Overview, PushOptions, RejectPage, Retried,
};
use crate::serving::{self, batch_tag};

type Answer<T> = Result<Json<T>, Problem>;

#[derive(OpenApi)]
#[openapi(
    info(
        title = "chunkrelay hub",
        description = "Takes in documents as durable jobs, and distributes them to its children."
    ),
    paths(push, jobs, job, rejects, cancel, retry, sync, overview, inspect, rebuild, ping),
    security((), ("token" = []))
)]
struct Description;

pub(super) fn add(routes: &mut web::ServiceConfig) {
    let resource = |path| web::resource(path).default_service(web::to(wrong_method));
    let bad_query = |error, _: &HttpRequest| Problem::new(StatusCode::BAD_REQUEST, error).into();
    routes.app_data(web::QueryConfig::default().error_handler(bad_query)).service(
        web::scope("")
            .wrap(from_fn(guard))
            .service(resource("/ping").get(ping))
            .service(resource("/openapi.json").get(describe))
            .service(resource("/v1/openapi.json").get(describe))
            .service(resource("/v1/jobs").post(push).get(jobs))
            .service(resource("/v1/jobs/{id}").get(job))
            .service(resource("/v1/jobs/{id}/rejects").get(rejects))
            .service(resource("/v1/jobs/{id}/cancel").post(cancel))
            .service(resource("/v1/jobs/{id}/retry").post(retry))
            .service(resource("/v1/sync").post(sync))
            .service(resource("/v1/status").get(overview))
            .service(resource("/v1/inspect").get(inspect))
            .service(resource("/v1/rebuild").post(rebuild))
            .default_service(web::to(no_such_path)),
    );
}

async fn guard(
    api: Data<Api>,
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    api.admit(request.request())?;
    next.call(request).await
}

async fn wrong_method() -> Answer<()> {
    Err(Problem::new(
        StatusCode::METHOD_NOT_ALLOWED,
        "this path takes another method; see /openapi.json",
    ))
}

async fn no_such_path() -> Answer<()> {
    Err(Problem::new(
        StatusCode::NOT_FOUND,
        "a hub has no such path; documents go to /v1/jobs, and /openapi.json lists the rest",
    ))
}

async fn describe() -> Json<utoipa::openapi::OpenApi> {
    let mut description = Description::openapi();
    let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
    description.components.get_or_insert_default().add_security_scheme("token", bearer);
    Json(description)
}

fn accepted(job: &Job) -> HttpResponse {
    HttpResponse::Accepted()
        .insert_header((header::LOCATION, format!("/v1/jobs/{}", job.id)))
        .json(job)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Labels {
    /// A tag for the job, which follows its documents to hubs further down.
    batch: Option<String>,
    /// The name of the source, for settings that consolidate only some.
    connector: Option<String>,
}

impl Labels {
    fn options(self, request: &HttpRequest) -> PushOptions {
        let given = |label: Option<String>| label.filter(|label| !label.is_empty());
        PushOptions {
            batch: given(self.batch).or_else(|| batch_tag(request)),
            connector: given(self.connector),
            idempotency_key: serving::header(request, "idempotency-key"),
        }
    }
}

/// Push documents
///
/// Each line is an object with a reference field. `"_op": "update"` merges its fields into the
/// stored document, `"_op": "delete"` removes that, and the default adds or replaces. The body may
/// be in gzip or zstd. It is on disk before it is answered.
#[utoipa::path(
    post, path = "/v1/jobs",
    params(
        Labels,
        ("Idempotency-Key" = Option<String>, Header,
            description = "A repeat with the same body gives the same job."),
    ),
    request_body(content = String, content_type = "application/x-ndjson"),
    responses(
        (status = 202, description = "Stored.", body = Job,
            headers(("Location" = String, description = "Where to poll the job."))),
        (status = 400, description = "A line is no document. Nothing was stored.", body = Problem),
        (status = 409, description = "The key came before, with another body.", body = Problem),
        (status = 413, description = "It is larger than the whole queue.", body = Problem),
        (status = 503, description = "The queue or the disk is full, or the hub is stopping.",
            body = Problem),
    )
)]
async fn push(
    api: Data<Api>,
    request: HttpRequest,
    labels: Query<Labels>,
    lines: Payload,
) -> Result<HttpResponse, Problem> {
    let options = labels.into_inner().options(&request);
    let push = async |lines| api.call(move |hub| hub.push(lines, options)).await;
    Ok(accepted(&body::read_with(lines, &api.streams, push).await?))
}

/// Sync
///
/// Makes a job that ends when all earlier work has settled, in child hubs too.
#[utoipa::path(
    post, path = "/v1/sync", params(Labels),
    responses((status = 202, description = "Its job.", body = Job))
)]
async fn sync(
    api: Data<Api>,
    request: HttpRequest,
    labels: Query<Labels>,
) -> Result<HttpResponse, Problem> {
    let options = labels.into_inner().options(&request);
    Ok(accepted(&api.call(move |hub| hub.sync(options)).await?))
}

/// List jobs
#[utoipa::path(
    get, path = "/v1/jobs", params(JobFilter),
    responses((status = 200, description = "A page, newest first.", body = JobPage))
)]
async fn jobs(api: Data<Api>, Query(filter): Query<JobFilter>) -> Answer<JobPage> {
    api.call(move |hub| hub.jobs(&filter)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct View {
    /// Whether to give each child's part.
    children: Option<bool>,
    /// Give only these children, separated by commas.
    child: Option<String>,
    /// Whether to ask the children now, or give what is stored. The default is `poll_children`.
    poll: Option<bool>,
}

/// Get a job's status
#[utoipa::path(
    get, path = "/v1/jobs/{id}", params(("id" = String, Path), View),
    responses(
        (status = 200, description = "The job.", body = Job),
        (status = 404, description = "No such job.", body = Problem),
    )
)]
async fn job(
    api: Data<Api>,
    id: Path<String>,
    Query(View { children, child, poll }): Query<View>,
) -> Answer<Job> {
    let names = child.unwrap_or_default();
    let only = names.split(',').filter(|name| !name.is_empty()).map(String::from).collect();
    let view = JobView { children: children.unwrap_or(false), only, poll };
    api.call(move |hub| hub.job(&id, &view)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct After {
    /// The `next` of the page before.
    after: Option<u64>,
}

/// List a job's rejects
#[utoipa::path(
    get, path = "/v1/jobs/{id}/rejects", params(("id" = String, Path), After),
    responses(
        (status = 200, description = "A page of them.", body = RejectPage),
        (status = 404, description = "No such job.", body = Problem),
    )
)]
async fn rejects(
    api: Data<Api>,
    id: Path<String>,
    Query(After { after }): Query<After>,
) -> Answer<RejectPage> {
    api.call(move |hub| hub.rejects(&id, after.unwrap_or(0))).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Cancel {
    /// Whether to drop moves that are half done too, which leaves their documents in neither child.
    drop_moves: Option<bool>,
}

/// Cancel a job
///
/// Drops what is unsent, and stops polling what was sent. Children are not told. Moves between
/// children that are half done, and what consolidation has to forward, still go.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/cancel", params(("id" = String, Path), Cancel),
    responses(
        (status = 200, description = "The job, with its children.", body = Job),
        (status = 400, description = "`drop_moves` is neither `true` nor `false`.", body = Problem),
        (status = 404, description = "No such job.", body = Problem),
    )
)]
async fn cancel(
    api: Data<Api>,
    id: Path<String>,
    Query(Cancel { drop_moves }): Query<Cancel>,
) -> Answer<Job> {
    let cancel = if drop_moves == Some(true) { Hub::cancel_and_drop_moves } else { Hub::cancel };
    api.call(move |hub| cancel(hub, &id)).await.map(Json)
}

/// Retry a job
///
/// Sends its rejects again, except those whose reference has had a later operation.
#[utoipa::path(
    post, path = "/v1/jobs/{id}/retry", params(("id" = String, Path)),
    responses(
        (status = 200, description = "What was set going.", body = Retried),
        (status = 404, description = "No such job.", body = Problem),
    )
)]
async fn retry(api: Data<Api>, id: Path<String>) -> Answer<Retried> {
    api.call(move |hub| hub.retry(&id)).await.map(Json)
}

/// Get the hub's state
#[utoipa::path(
    get, path = "/v1/status",
    responses((status = 200, description = "Its children and its queue.", body = Overview))
)]
async fn overview(api: Data<Api>) -> Answer<Overview> {
    api.call(|hub| hub.overview()).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    /// The document's reference.
    reference: String,
}

/// Inspect a consolidated document
#[utoipa::path(
    get, path = "/v1/inspect", params(Wanted),
    responses(
        (status = 200, description = "The document.", body = Inspection),
        (status = 404, description = "It is not stored.", body = Problem),
    )
)]
async fn inspect(api: Data<Api>, Query(Wanted { reference }): Query<Wanted>) -> Answer<Inspection> {
    api.call(move |hub| hub.inspect(&reference)).await.map(Json)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Rebuild {
    /// Only this forwarded type.
    #[serde(rename = "type")]
    kind: Option<String>,
    /// Whether to send aggregates that have not changed too.
    resend: Option<bool>,
}

/// Aggregate stored documents again
#[utoipa::path(
    post, path = "/v1/rebuild", params(Rebuild),
    responses(
        (status = 202, description = "Its job.", body = Job),
        (status = 404, description = "No such type.", body = Problem),
    )
)]
async fn rebuild(
    api: Data<Api>,
    Query(Rebuild { kind, resend }): Query<Rebuild>,
) -> Result<HttpResponse, Problem> {
    Ok(accepted(&api.call(move |hub| hub.rebuild(kind.as_deref(), resend.unwrap_or(false))).await?))
}

/// Ping
#[utoipa::path(
    get, path = "/ping",
    responses(
        (status = 200, description = "The hub can work."),
        (status = 503, description = "It cannot.", body = Problem),
    )
)]
async fn ping(api: Data<Api>) -> Answer<serde_json::Value> {
    api.hub.ping()?;
    Ok(Json(serde_json::json!({ "status": "ok" })))
}
