//! The one thread that writes a hub's data. Changes that wait at the same time share a transaction,
//! and so a sync; each is answered only once that is durable. It knows nothing of what they mean.

use std::cell::RefCell;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use chunkrelay_actors::Records;
use rusqlite::{Connection, OpenFlags};
use tokio::sync::{oneshot, watch};

use super::database::{Database, connect};
use super::error::{HubError, Result};
use super::payloads::{BlockId, Freed, Payloads, Staged};

/// While changes keep coming, a transaction goes on for this many times as long as the last one took
/// to commit, within these bounds. Scattered references dirty most of an index in any transaction.
const WORK_FOR_A_COMMIT: u32 = 12;
const LEAST_GROUP_TIME: Duration = Duration::from_millis(100);
const MOST_GROUP_TIME: Duration = Duration::from_secs(2);
const SHRINK_AFTER_IDLE: Duration = Duration::from_secs(1);
const MOST_IDLE_READERS: usize = 8;
/// How long background work waits after the store has failed it.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);
const REPEAT_ERROR_AFTER: Duration = Duration::from_secs(60);

pub(super) struct Store {
    path: PathBuf,
    pub payloads: Arc<Payloads>,
    /// `None` stops the thread.
    tasks: mpsc::Sender<Option<Task>>,
    thread: Mutex<Option<JoinHandle<()>>>,
    readers: Mutex<Vec<Connection>>,
    commits: watch::Receiver<()>,
    last_complaint: Mutex<Option<Complaint>>,
}

struct Complaint {
    message: String,
    logged: Instant,
    latest: Instant,
}

pub(super) type Work = Box<dyn FnOnce(&Change<'_>) -> Result<()> + Send>;

struct Task {
    work: Work,
    committed: oneshot::Sender<Result<()>>,
}

/// A transaction, with the files that come or go if it commits.
pub(super) struct Change<'a> {
    db: &'a Connection,
    pub payloads: &'a Arc<Payloads>,
    adopted: RefCell<Vec<Staged>>,
    freed: RefCell<Vec<Freed>>,
}

impl Deref for Change<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.db
    }
}

impl Change<'_> {
    pub fn adopt(&self, block: Staged) -> Result<BlockId> {
        let id = block.id;
        block.insert(self)?;
        self.adopted.borrow_mut().push(block);
        Ok(id)
    }

    pub fn add_block(&self, records: &Records) -> Result<BlockId> {
        self.adopt(self.payloads.stage(records)?)
    }

    /// Frees a block, unless something still needs it.
    pub fn release(&self, block: BlockId) -> Result<()> {
        self.freed.borrow_mut().extend(Payloads::release(self, block)?);
        Ok(())
    }
}

impl Store {
    pub fn open(folder: &Path) -> Result<Self> {
        let database = Database::open(folder)?;
        let path = database.path.clone();
        let payloads = Arc::new(Payloads::open(folder, &database.connection)?);
        let (tasks, waiting) = mpsc::channel();
        let (announce, commits) = watch::channel(());
        let writer =
            Writer { database, payloads: payloads.clone(), announce, commit_time: Duration::ZERO };
        let thread = thread::Builder::new()
            .name("chunkrelay-store".into())
            .stack_size(crate::jq::STACK_BYTES)
            .spawn(move || writer.run(&waiting))?;
        Ok(Self {
            path,
            payloads,
            tasks,
            thread: Mutex::new(Some(thread)),
            readers: Mutex::default(),
            commits,
            last_complaint: Mutex::default(),
        })
    }

    /// The change takes its place in line at once. If it fails, so do those that share its
    /// transaction, so `work` gives an error only when the store itself does.
    pub fn write<T, W>(&self, work: W) -> impl Future<Output = Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce(&Change<'_>) -> Result<T> + Send + 'static,
    {
        let (committed, commit) = oneshot::channel();
        let (give, value) = oneshot::channel();
        let work =
            Box::new(move |change: &Change<'_>| work(change).map(|value| drop(give.send(value))));
        let _ = self.tasks.send(Some(Task { work, committed }));
        async {
            commit.await.map_err(|_| HubError::Stopped)??;
            value.await.map_err(|_| HubError::Stopped)
        }
    }

    /// Gives changes their place in line, for a caller that cannot wait and need not know.
    pub fn poster(&self) -> impl Fn(Work) + Send + Sync + use<> {
        let tasks = self.tasks.clone();
        move |work| drop(tasks.send(Some(Task { work, committed: oneshot::channel().0 })))
    }

    pub fn write_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Change<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        block_on(self.write(work))
    }

    /// `work` sees one committed state throughout.
    pub fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = lock(&self.readers).pop();
        let reader =
            idle.map_or_else(|| connect(&self.path, OpenFlags::SQLITE_OPEN_READ_ONLY), Ok)?;
        let value = work(&*reader.unchecked_transaction()?);
        let mut readers = lock(&self.readers);
        if readers.len() < MOST_IDLE_READERS {
            readers.push(reader);
        }
        value
    }

    /// [`HubError::Damaged`] if the block is gone or changed.
    pub fn load(&self, block: BlockId) -> Result<Records> {
        self.read(|db| self.payloads.load(db, block))
    }

    /// Changes after each commit, and closes when the store does.
    pub fn commits(&self) -> watch::Receiver<()> {
        let mut commits = self.commits.clone();
        commits.mark_unchanged();
        commits
    }

    /// For background work, which has nobody to hand an error to: logs it, and pauses.
    pub async fn back_off(&self, error: &HubError) {
        self.complain(error.to_string());
        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
    }

    fn complain(&self, message: String) {
        let now = Instant::now();
        match &mut *lock(&self.last_complaint) {
            Some(last) if last.message == message && last.logged.elapsed() < REPEAT_ERROR_AFTER => {
                last.latest = now;
            }
            last => {
                tracing::error!(event = "storage", "work is held up: {message}");
                *last = Some(Complaint { message, logged: now, latest: now });
            }
        }
    }

    /// The error that background work is pausing for, if any.
    pub fn trouble(&self) -> Option<String> {
        let last = lock(&self.last_complaint);
        last.as_ref()
            .filter(|last| last.latest.elapsed() < PAUSE_AFTER_ERROR * 2)
            .map(|last| last.message.clone())
    }

    /// Tries until it works.
    pub async fn insist<T, F: Future<Output = Result<T>>>(&self, attempt: impl Fn() -> F) -> T {
        loop {
            match attempt().await {
                Ok(value) => return value,
                Err(error) => self.back_off(&error).await,
            }
        }
    }

    /// Finishes the changes in line, and lets go of the folder.
    pub fn close(&self) {
        lock(&self.readers).clear();
        let _ = self.tasks.send(None);
        if let Some(thread) = lock(&self.thread).take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.close();
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Safe on a thread of any runtime: tokio's budget would never be renewed while this blocks.
pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    futures_executor::block_on(tokio::task::unconstrained(future))
}

struct Writer {
    database: Database,
    payloads: Arc<Payloads>,
    announce: watch::Sender<()>,
    commit_time: Duration,
}

impl Writer {
    fn run(mut self, waiting: &Receiver<Option<Task>>) {
        let mut is_open = true;
        while is_open {
            let first = match waiting.recv_timeout(SHRINK_AFTER_IDLE) {
                Err(RecvTimeoutError::Timeout) => {
                    // It is only tidying, and is tried again after the next change.
                    let _ = self.database.shrink();
                    self.database.take_on_ballast();
                    waiting.recv().ok()
                }
                first => first.ok(),
            };
            let Some(Some(first)) = first else { return };
            let group_time =
                (self.commit_time * WORK_FOR_A_COMMIT).clamp(LEAST_GROUP_TIME, MOST_GROUP_TIME);
            let started = Instant::now();
            let more = std::iter::from_fn(|| {
                if started.elapsed() >= group_time {
                    return None;
                }
                let next = waiting.try_recv().ok()?;
                is_open = next.is_some();
                next
            });
            self.commit([first].into_iter().chain(more));
        }
    }

    fn commit(&mut self, tasks: impl Iterator<Item = Task>) {
        let db = &self.database.connection;
        let change = Change {
            db,
            payloads: &self.payloads,
            adopted: RefCell::default(),
            freed: RefCell::default(),
        };
        let mut waiters = Vec::new();
        let mut result = db.execute_batch("BEGIN IMMEDIATE").map_err(HubError::from);
        for Task { work, committed } in tasks {
            waiters.push(committed);
            let panicked = |_| Err(HubError::Storage("a change to the hub's data panicked".into()));
            result = result.and_then(|()| {
                catch_unwind(AssertUnwindSafe(|| work(&change))).unwrap_or_else(panicked)
            });
            if result.is_err() {
                break;
            }
        }
        let started = Instant::now();
        let result = result.and_then(|()| Ok(db.execute_batch("COMMIT")?));
        self.commit_time = started.elapsed();
        let Change { adopted, freed, .. } = change;
        if result.is_ok() {
            adopted.into_inner().into_iter().for_each(Staged::keep);
            freed.into_inner().into_iter().for_each(|block| self.payloads.discard(block));
            self.database.witness();
            self.announce.send_replace(());
        } else {
            // It may have been rolled back already. Emptying the log makes room on a full disk.
            let _ = db.execute_batch("ROLLBACK");
            drop(adopted);
            if matches!(result, Err(HubError::Full(_))) {
                self.database.drop_ballast();
            }
            let _ = self.database.shrink();
        }
        waiters.into_iter().for_each(|waiter| drop(waiter.send(result.clone())));
    }
}
