//! How a worker says that it could not process a chunk.

use std::fmt::Display;

use actix_web::http::StatusCode;

/// Why a chunk failed. Its kind tells the sender what to do next.
///
/// Any standard error converts to a [`fault`](Self::fault), so `?` works in a worker's closure.
#[derive(Clone, Debug)]
pub struct WorkError {
    pub(super) status: StatusCode,
    pub(super) message: String,
}

impl WorkError {
    /// Something in the records is wrong. The sender narrows it down and rejects that record.
    pub fn bad_data(message: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    }

    /// This worker failed. The sender tries the next one.
    pub fn fault(message: impl Display) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    /// The chunk was too large. The sender cuts smaller ones for this worker.
    pub fn memory(message: impl Display) -> Self {
        Self::new(StatusCode::INSUFFICIENT_STORAGE, message)
    }

    /// There is no room now. The sender comes back later, and holds nothing against the records.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }
}

impl<E: std::error::Error> From<E> for WorkError {
    fn from(error: E) -> Self {
        Self::fault(error)
    }
}

impl Display for WorkError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.message.fmt(formatter)
    }
}
