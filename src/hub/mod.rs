//! The hub: takes in jobs durably, and sees each document through to its children. It knows nothing
//! of the HTTP API in front of it.
//!
//! ```text
//! intake -> inbox -> sorter (prepare, admit) -> dispatch -> parcels -> a courier for each child
//!                                 `-> documents -> aggregation -'
//! ```
//!
//! Every arrow is one transaction of the `store`, and no thread keeps anything that is not there.

mod admit;
mod aggregation;
mod cancel;
mod children;
mod courier;
mod database;
mod dispatch;
mod error;
mod file_child;
mod inspection;
mod intake;
mod jobs;
mod overview;
mod parcels;
mod payloads;
mod placements;
mod placer;
mod plan;
mod prepare;
mod rejects;
mod repeats;
mod retire;
mod retry;
mod routing;
mod settings;
mod sorter;
mod spooler;
mod store;
mod syncs;
mod threads;
mod trail;
mod upkeep;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use chunkrelay_actors::Pool;

use self::children::Child;
use self::courier::Order;
pub use self::error::HubError;
use self::error::Result;
pub use self::intake::PushOptions;
use self::jobs::JobNumber;
pub use self::jobs::{Delivery, Job, JobFilter, JobKind, JobPage, Reject, RejectPage};
pub use self::overview::{ChildOverview, Overview, ServerOverview};
use self::plan::Plan;
pub use self::rejects::Stage;
pub use self::retry::Retried;
pub use self::settings::HubSettings;
pub(crate) use self::settings::TABLES;
use self::store::Store;
use self::threads::Running;
use crate::consolidate::Inspection;
use crate::protocol::JobStatus;
use crate::sql::Sql;
use crate::tracking::Shipper;

/// A running hub. It works on threads of its own, so it needs no runtime.
///
/// Its methods block, most of them only for one sync of the disk; from async code, call them as you
/// would any file operation. Clones share the hub. It stops on [`Hub::shut_down`], or when its last
/// clone is dropped, and carries on from there when it is next opened.
///
/// ```
/// use chunkrelay::{Hub, HubSettings, JobStatus, PushOptions};
///
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let folder = tempfile::tempdir()?;
/// let copy = folder.path().join("copy.jsonl");
/// let settings = format!("child = [{{ name = 'copy', kind = 'file', path = {copy:?} }}]");
/// let hub = Hub::open(&HubSettings::from_toml(&settings)?.data_dir(folder.path().join("data")))?;
///
/// let job = hub.push(&br#"{"id": 1, "title": "Kettle"}"#[..], PushOptions::default())?;
/// assert_eq!(hub.wait(&job.id)?.status, JobStatus::Finished);
/// assert!(std::fs::read_to_string(copy)?.contains("Kettle"));
/// # Ok(()) }
/// ```
///
/// # Errors
/// Any method can give [`HubError::Stopped`] or an error of storage, and one that takes an id gives
/// [`HubError::NotFound`] if it names nothing.
#[derive(Clone)]
pub struct Hub(Arc<Running>);

/// What all of a hub's threads share.
struct Core {
    store: Store,
    plan: Arc<Plan>,
    children: Vec<Child>,
    transform: Option<Pool>,
    shipper: Option<Arc<Shipper>>,
    polling: bool,
    polls_by_default: bool,
    queue_limit: u64,
}

/// How to look at a job.
#[derive(Clone, Debug, Default)]
pub struct JobView {
    /// Whether to give each child's part.
    pub children: bool,
    /// Give only the children with these names. The job's own status still covers all.
    pub only: Vec<String>,
    /// Whether to ask the children now, or give what is stored. `None` leaves it to `poll_children`.
    pub poll: Option<bool>,
}

impl Hub {
    /// Opens the data folder, making it if need be, and carries on with any work that is there.
    ///
    /// # Errors
    /// [`HubError::Settings`] if the settings are wrong, or another hub has the folder.
    pub fn open(settings: &HubSettings) -> Result<Self> {
        Running::start(settings).map(|running| Self(Arc::new(running)))
    }

    /// Stores JSON Lines, plain or compressed, as one job. When this returns they are on disk.
    ///
    /// # Errors
    /// [`HubError::Malformed`] for a line that is no document, and [`HubError::Full`] if there is no
    /// room. Nothing of the push is then kept.
    pub fn push(&self, lines: impl Read + Send + 'static, options: PushOptions) -> Result<Job> {
        self.find(self.core()?.push(lines, options)?, false)
    }

    /// Makes a job that ends when all earlier work has settled, in child hubs too.
    pub fn sync(&self, options: PushOptions) -> Result<Job> {
        self.find(self.core()?.sync(options)?, false)
    }

    /// A job as it stands.
    pub fn job(&self, id: &str, view: &JobView) -> Result<Job> {
        let (core, number) = (self.core()?, self.number(id)?);
        let is_wanted = |name: &String| view.only.is_empty() || view.only.contains(name);
        if view.poll.unwrap_or(core.polls_by_default) {
            let accepted = "SELECT child, id FROM waits JOIN acceptances USING (parcel) JOIN parcels ON id = parcel WHERE job = ? ORDER BY id";
            let mut by_child = BTreeMap::<_, Vec<_>>::new();
            for (child, parcel) in core.store.read(|db| Ok(db.rows(accepted, [number])?))? {
                by_child.entry(child).or_default().push(parcel);
            }
            by_child.retain(|id, _| {
                core.children.iter().any(|child| child.id == *id && is_wanted(&child.name))
            });
            self.0.order(|child, asker| Some(Order::Poll(by_child.remove(&child)?, asker)));
        }
        let mut job = self.find(number, view.children || !view.only.is_empty())?;
        if let Some(children) = &mut job.children {
            if let Some(unknown) =
                view.only.iter().find(|name| children.iter().all(|child| child.name != **name))
            {
                return Err(HubError::Invalid(format!("the hub has no child `{unknown}`")));
            }
            children.retain(|child| is_wanted(&child.name));
        }
        Ok(job)
    }

    /// Waits until a job's status is permanent, and gives it with its children.
    pub fn wait(&self, id: &str) -> Result<Job> {
        let (mut commits, number) = (self.core()?.store.commits(), self.number(id)?);
        loop {
            let job = self.find(number, true)?;
            if job.status.is_permanent() {
                return Ok(job);
            }
            futures_executor::block_on(tokio::task::unconstrained(commits.changed()))
                .map_err(|_| HubError::Stopped)?;
        }
    }

    /// A page of jobs, newest first.
    pub fn jobs(&self, filter: &JobFilter) -> Result<JobPage> {
        let core = self.core()?;
        core.store.read(|db| jobs::list(db, &core.plan, filter))
    }

    /// A page of a job's rejects. The first is the one after 0.
    pub fn rejects(&self, id: &str, after: u64) -> Result<RejectPage> {
        let number = self.number(id)?;
        self.core()?.store.read(|db| jobs::rejects_after(db, number, after))
    }

    /// Drops what is unsent of a job, and stops polling what was sent. Children are not told.
    pub fn cancel(&self, id: &str) -> Result<Job> {
        let (core, number) = (self.core()?, self.number(id)?);
        let plan = core.plan.clone();
        let mut dropped =
            core.store.write_blocking(move |change| cancel::cancel(change, &plan, number))?;
        if dropped.from_inbox {
            self.0.cancels.send_replace(());
        }
        self.0.order(|child, asker| Some(Order::Drop(dropped.parcels.remove(&child)?, asker)));
        self.find(number, true)
    }

    /// Sends a job's rejects again, except those whose reference has had a later operation.
    pub fn retry(&self, id: &str) -> Result<Retried> {
        let (core, number) = (self.core()?, self.number(id)?);
        let plan = core.plan.clone();
        core.store.write_blocking(move |change| retry::retry(change, &plan, number))
    }

    /// The hub's children and its queue.
    pub fn overview(&self) -> Result<Overview> {
        self.core()?.overview()
    }

    /// A document that consolidation has stored.
    pub fn inspect(&self, reference: &str) -> Result<Inspection> {
        self.core()?.inspect(reference)
    }

    /// Makes a job that aggregates all documents of one forwarded type, or of every one. With
    /// `resend`, even aggregates that have not changed are sent.
    pub fn rebuild(&self, kind: Option<&str>, resend: bool) -> Result<Job> {
        self.find(self.core()?.rebuild(kind, resend)?, false)
    }

    /// Lets go of a child of a hub that is not running. Each reference that it held is written to
    /// `list` as a line of JSON, and only then forgotten. Returns how many there were.
    pub fn retire(
        settings: &HubSettings,
        child: &str,
        list: impl Write + Send + 'static,
    ) -> Result<u64> {
        let (folder, child) = (&settings.hub.data_dir, child.to_owned());
        if !folder.is_dir() {
            return Err(HubError::Settings(format!(
                "there is no hub's data in {}",
                folder.display()
            )));
        }
        Store::open(folder)?.write_blocking(move |change| retire::retire(change, &child, list))
    }

    /// Whether the hub can work.
    pub fn ping(&self) -> Result<()> {
        self.core()?.store.trouble().map_or(Ok(()), |error| Err(HubError::Storage(error)))
    }

    /// Stops, for every clone. It waits a few seconds for requests that are out.
    pub fn shut_down(&self) {
        self.0.stop();
    }

    pub(crate) fn shipper(&self) -> Option<&Shipper> {
        self.0.core.shipper.as_deref()
    }

    /// Each with its child's name. The transform's has none.
    pub(crate) fn pools(&self) -> impl Iterator<Item = (Option<&str>, &Pool)> {
        let Core { transform, children, .. } = self.0.core.as_ref();
        transform
            .iter()
            .map(|pool| (None, pool))
            .chain(children.iter().map(|child| (Some(child.name.as_str()), &child.pool)))
    }

    fn core(&self) -> Result<&Core> {
        self.0.check().map(|()| self.0.core.as_ref())
    }

    fn number(&self, id: &str) -> Result<JobNumber> {
        let core = self.core()?;
        let number = core.plan.job_number(id).unwrap_or_default();
        let exists =
            core.store.read(|db| Ok(db.finds("SELECT 1 FROM jobs WHERE id = ?", [number])?))?;
        exists.then_some(number).ok_or_else(|| jobs::not_found(id))
    }

    fn find(&self, number: JobNumber, with_children: bool) -> Result<Job> {
        let core = &self.0.core;
        let mut job = core.store.read(|db| jobs::find(db, &core.plan, number, with_children))?;
        if !job.status.is_permanent() {
            let in_transform = core
                .transform
                .as_ref()
                .filter(|_| job.status == JobStatus::Initializing)
                .and_then(children::trouble_in);
            job.error = core
                .store
                .trouble()
                .or(in_transform.map(|error| format!("the transform: {error}")));
        }
        for delivery in
            job.children.iter_mut().flatten().filter(|delivery| !delivery.status.is_permanent())
        {
            delivery.error = core
                .children
                .iter()
                .find(|child| child.name == delivery.name)
                .and_then(Child::trouble);
        }
        Ok(job)
    }
}
