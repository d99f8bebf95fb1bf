//! Looks at one consolidated document.

use std::thread;

use super::Core;
use super::error::{HubError, Result};
use crate::consolidate::Inspection;
use crate::jq::STACK_BYTES;
use crate::machine::outcome_of;

impl Core {
    /// On a thread of its own, since a filter may need more stack than the caller has.
    pub(super) fn inspect(&self, reference: &str) -> Result<Inspection> {
        thread::scope(|scope| {
            let inspector = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || self.inspect_here(reference))?;
            outcome_of(inspector)
        })
    }

    fn inspect_here(&self, reference: &str) -> Result<Inspection> {
        if !self.store.read(|db| Ok(self.plan.graph_or_not_found(db)?.is_indexed()?))? {
            let plan = self.plan.clone();
            self.store.write_blocking(move |change| {
                Ok(plan.graph_or_not_found(change)?.index_links()?)
            })?;
        }
        self.store.read(|db| {
            let graph = self.plan.graph_or_not_found(db)?;
            let Some(stored) = graph.find(reference)? else {
                return Err(HubError::NotFound(format!(
                    "no document `{reference}` is stored; one that has just been pushed is after \
                     the next commit or sync"
                )));
            };
            Ok(graph.inspect(stored)?)
        })
    }
}
