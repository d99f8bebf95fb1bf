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
mod status;
mod store;
mod syncs;
mod threads;
mod trail;
mod transform;
mod upkeep;

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::sync::Arc;

use chunkrelay_actors::Pool;

use self::cancel::Moves;
use self::children::Child;
use self::courier::Order;
pub use self::error::HubError;
use self::error::Result;
pub use self::intake::PushOptions;
pub use self::jobs::JobKind;
use self::jobs::JobNumber;
pub use self::overview::{ChildOverview, Overview, ServerOverview};
use self::plan::Plan;
pub use self::rejects::{Reject, RejectPage, Stage};
pub use self::retry::Retried;
pub use self::settings::HubSettings;
pub(crate) use self::settings::TABLES;
pub use self::status::{Delivery, Job, JobFilter, JobPage};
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

impl JobView {
    fn covers(&self, child: &String) -> bool {
        self.only.is_empty() || self.only.contains(child)
    }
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
        let number = self.number(id)?;
        if view.poll.unwrap_or(self.core()?.polls_by_default) {
            self.poll_children(number, view)?;
        }
        let mut job = self.find(number, view.children || !view.only.is_empty())?;
        if let Some(children) = &mut job.children {
            let is_unknown = |name: &&String| children.iter().all(|child| child.name != **name);
            if let Some(unknown) = view.only.iter().find(is_unknown) {
                return Err(HubError::Invalid(format!("the hub has no child `{unknown}`")));
            }
            children.retain(|child| view.covers(&child.name));
        }
        Ok(job)
    }

    /// Waits until a job's status is permanent, and gives it with its children.
    pub fn wait(&self, id: &str) -> Result<Job> {
        let mut commits = self.core()?.store.commits();
        let number = self.number(id)?;
        loop {
            let job = self.find(number, true)?;
            if job.status.is_permanent() {
                return Ok(job);
            }
            store::block_on(commits.changed()).map_err(|_| HubError::Stopped)?;
        }
    }

    /// A page of a job's rejects. The first is the one after 0.
    pub fn rejects(&self, id: &str, after: u64) -> Result<RejectPage> {
        let number = self.number(id)?;
        self.core()?.store.read(|db| rejects::page(db, number, after))
    }

    /// Drops what is unsent of a job, and stops polling what was sent. Children are not told.
    /// Moves between children that are half done, and what consolidation has to forward, still go.
    pub fn cancel(&self, id: &str) -> Result<Job> {
        self.drop_unsent(id, Moves::Finish)
    }

    /// Cancels the moves that are half done too, which leaves their documents in neither child.
    pub fn cancel_and_drop_moves(&self, id: &str) -> Result<Job> {
        self.drop_unsent(id, Moves::GiveUp)
    }

    fn drop_unsent(&self, id: &str, moves: Moves) -> Result<Job> {
        let core = self.core()?;
        let number = self.number(id)?;
        let plan = core.plan.clone();
        let mut dropped = core
            .store
            .write_blocking(move |change| cancel::cancel(change, &plan, number, moves))?;
        if dropped.from_inbox {
            self.0.cancels.send_replace(());
        }
        self.0.order(|child, asker| Some(Order::Drop(dropped.parcels.remove(&child)?, asker)));
        self.find(number, true)
    }

    /// Sends a job's rejects again, except those whose reference has had a later operation.
    pub fn retry(&self, id: &str) -> Result<Retried> {
        let core = self.core()?;
        let number = self.number(id)?;
        let plan = core.plan.clone();
        core.store.write_blocking(move |change| retry::retry(change, &plan, number))
    }

    /// A document that consolidation has stored.
    pub fn inspect(&self, reference: &str) -> Result<Inspection> {
        self.core()?.inspect(reference)
    }

    /// Makes a job that aggregates all documents of one forwarded type, or of every one. With
    /// `resend`, even aggregates that have not changed are sent.
    pub fn rebuild(&self, kind: Option<&str>, resend: bool) -> Result<Job> {
        let job_kind = if resend { JobKind::Resend } else { JobKind::Rebuild };
        self.find(self.core()?.rebuild(kind, job_kind)?, false)
    }

    /// Lets go of a child of a hub that is not running. Each reference that it held is written to
    /// `list` as a line of JSON, and only then forgotten. Returns how many there were.
    pub fn retire(
        settings: &HubSettings,
        child: &str,
        list: impl Write + Send + 'static,
    ) -> Result<u64> {
        let folder = &settings.hub.data_dir;
        if !folder.is_dir() {
            return Err(HubError::Settings(format!(
                "there is no hub's data in {}",
                folder.display()
            )));
        }
        let child = child.to_owned();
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

    /// A page of jobs, newest first.
    pub(crate) fn jobs(&self, filter: &JobFilter) -> Result<JobPage> {
        let core = self.core()?;
        core.store.read(|db| status::list(db, &core.plan, filter))
    }

    pub(crate) fn overview(&self) -> Result<Overview> {
        self.core()?.overview()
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

    /// Has the children asked now about what they have accepted of the job.
    fn poll_children(&self, job: JobNumber, view: &JobView) -> Result<()> {
        let core = &self.0.core;
        let accepted = "SELECT child, id FROM waits JOIN acceptances USING (parcel)
                        JOIN parcels ON id = parcel WHERE job = ? ORDER BY id";
        let mut by_child = BTreeMap::<_, Vec<_>>::new();
        for (id, parcel) in core.store.read(|db| Ok(db.rows(accepted, [job])?))? {
            if core.children.iter().any(|child| child.id == id && view.covers(&child.name)) {
                by_child.entry(id).or_default().push(parcel);
            }
        }
        self.0.order(|child, asker| Some(Order::Poll(by_child.remove(&child)?, asker)));
        Ok(())
    }

    /// The stored job, with whatever is holding it up just now.
    fn find(&self, number: JobNumber, with_children: bool) -> Result<Job> {
        let core = &self.0.core;
        let mut job = core.store.read(|db| status::find(db, &core.plan, number, with_children))?;
        if !job.status.is_permanent() {
            job.error = core.store.trouble();
        }
        if job.status == JobStatus::Initializing && job.error.is_none() {
            let trouble = core.transform.as_ref().and_then(children::trouble_in);
            job.error = trouble.map(|error| format!("the transform: {error}"));
        }
        for delivery in job.children.iter_mut().flatten() {
            if !delivery.status.is_permanent() {
                let child = core.children.iter().find(|child| child.name == delivery.name);
                delivery.error = child.and_then(Child::trouble);
            }
        }
        Ok(job)
    }
}
