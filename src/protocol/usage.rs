//! What a metered API says that it has used.

use std::sync::{Mutex, PoisonError};

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Usage {
    #[serde(deserialize_with = "count")]
    pub prompt_tokens: u64,
    #[serde(deserialize_with = "count")]
    pub completion_tokens: u64,
    /// Answers that stopped at the token limit.
    #[serde(skip_deserializing)]
    pub answers_cut_off: u64,
}

/// Some servers write null, which is no reason to discard a good answer.
fn count<'a, D: serde::Deserializer<'a>>(deserializer: D) -> Result<u64, D::Error> {
    <Option<u64> as serde::Deserialize>::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// The total over every reply, used or not, since each was paid for.
#[derive(Default)]
pub struct Meter(Mutex<Usage>);

impl Meter {
    pub(super) fn add(&self, usage: Usage) {
        let mut total = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        total.prompt_tokens = total.prompt_tokens.saturating_add(usage.prompt_tokens);
        total.completion_tokens = total.completion_tokens.saturating_add(usage.completion_tokens);
        total.answers_cut_off += usage.answers_cut_off;
    }

    pub fn total(&self) -> Usage {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
