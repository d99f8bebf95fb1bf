//! An error, as the API gives it.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpResponse, ResponseError};
use serde::{Deserialize, Serialize};

use crate::hub::HubError;
use crate::serving::Refusal;

#[derive(Debug, Serialize, Deserialize, utoipa::ToSchema, thiserror::Error)]
#[error("{error}")]
pub struct Problem {
    #[serde(skip)]
    status: StatusCode,
    /// What is wrong, and what to try.
    pub error: String,
    /// The line of a push that is at fault, from 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
}

impl Problem {
    pub(super) fn new(status: StatusCode, error: impl ToString) -> Self {
        Self { status, error: error.to_string(), line: None }
    }

    pub(super) fn internal(error: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<Refusal> for Problem {
    fn from(Refusal { status, message }: Refusal) -> Self {
        Self::new(status, message)
    }
}

impl From<HubError> for Problem {
    fn from(error: HubError) -> Self {
        let status = match error {
            HubError::Malformed { .. } | HubError::Invalid(_) => StatusCode::BAD_REQUEST,
            HubError::NotFound(_) => StatusCode::NOT_FOUND,
            HubError::KeyReused { .. } => StatusCode::CONFLICT,
            HubError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            HubError::Full(_) | HubError::Storage(_) | HubError::Stopped => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            HubError::Damaged(_) | HubError::Settings(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let line = match error {
            HubError::Malformed { line, .. } => Some(line),
            _ => None,
        };
        Self { line, ..Self::new(status, error) }
    }
}

impl ResponseError for Problem {
    fn status_code(&self) -> StatusCode {
        self.status
    }

    fn error_response(&self) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, "1"));
        } else if self.status == StatusCode::UNAUTHORIZED {
            response.insert_header((header::WWW_AUTHENTICATE, "Bearer"));
        }
        response.json(self)
    }
}
