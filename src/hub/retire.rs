//! Lets go of a child.

use std::io::Write;

use super::cancel::mark_cancelled;
use super::error::{HubError, Result};
use super::parcels::{Parcel, ParcelId};
use super::placements;
use super::store::Change;
use crate::consolidate::Graph;
use crate::sql::Sql;

/// Writes each reference that the child holds to `list`, as a line of JSON, and then forgets the
/// child and its queue. Returns how many there were.
pub(super) fn retire(change: &Change<'_>, name: &str, mut list: impl Write) -> Result<u64> {
    let Some(child) = change.value("SELECT id FROM children WHERE name = ?", [name])? else {
        let names = change.column::<String>("SELECT name FROM children", [])?.join(", ");
        return Err(HubError::NotFound(format!(
            "the hub has never had a child `{name}`; it knows: {names}"
        )));
    };
    let field: String = change.value("SELECT reference_field FROM hub", [])?.unwrap_or_default();
    let mut count = 0;
    let unlisted = |error| {
        HubError::Storage(format!("cannot write the list, so the child is not retired: {error}"))
    };
    placements::forget_child(change, child, |reference| {
        count += 1;
        writeln!(list, "{}", serde_json::json!({ &field: reference })).map_err(unlisted)
    })?;
    list.flush().map_err(unlisted)?;
    while let Some(parcel) = Parcel::next_for(change, child, ParcelId::default())? {
        for waiter in parcel.remove(change)? {
            mark_cancelled(change, waiter.job, child)?;
        }
    }
    Graph::forget_routing(change)?;
    Ok(count)
}
