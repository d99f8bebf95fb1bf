//! The `[consolidate]` table, as it is written.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

use crate::units::Time;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(rename = "type")]
    pub(super) type_field: String,
    pub(super) connectors: Option<Vec<String>>,
    pub(super) commit: Trigger,
    pub(super) aggregate: Trigger,
    pub(super) types: BTreeMap<String, TypeSettings>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            type_field: "type".into(),
            connectors: None,
            commit: Trigger::default(),
            aggregate: Trigger::default(),
            types: BTreeMap::new(),
        }
    }
}

/// When waiting work goes ahead: at whichever of these comes first.
#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trigger {
    documents: u64,
    after: Time,
}

impl Default for Trigger {
    fn default() -> Self {
        Self { documents: 10_000, after: Time(Duration::from_secs(1)) }
    }
}

impl Trigger {
    /// How much longer this many documents wait, the oldest of which has waited for `age`.
    pub fn time_left(self, documents: u64, age: Duration) -> Duration {
        if documents >= self.documents { Duration::ZERO } else { self.after.0.saturating_sub(age) }
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct TypeSettings {
    pub transform: Option<String>,
    pub links: BTreeMap<String, String>,
    pub gather: BTreeMap<String, Vec<String>>,
    pub aggregate: Option<String>,
    pub forward: Vec<String>,
}
