//! Looks at one consolidated document.

use std::thread;

use super::Core;
use super::error::{HubError, Result};
use crate::consolidate::{Graph, Inspection};
use crate::jq::STACK_BYTES;

impl Core {
    /// On a thread of its own, since a filter may need more stack than the caller has.
    pub(super) fn inspect(&self, reference: &str) -> Result<Inspection> {
        thread::scope(|scope| {
            let inspector = thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, || self.inspect_here(reference))?;
            inspector.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn inspect_here(&self, reference: &str) -> Result<Inspection> {
        let plan = self.plan.clone();
        if self.store.read(|db| Ok(plan.graph(db).map(Graph::is_indexed).transpose()?))?
            == Some(false)
        {
            self.store.write_blocking(move |change| {
                Ok(plan.graph(change).map(Graph::index_links).transpose()?)
            })?;
        }
        self.store.read(|db| {
            let graph = self.plan.graph(db).ok_or_else(|| HubError::NotFound("this hub has no [consolidate] table, and stores no documents".into()))?;
            let stored = graph.find(reference)?.ok_or_else(|| {
                HubError::NotFound(format!("no document `{reference}` is stored; one that has just been pushed is after the next commit or sync"))
            })?;
            Ok(graph.inspect(stored)?)
        })
    }
}
