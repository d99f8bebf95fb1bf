//! The two ends of a lane, and the back pressure between them. Both work under any executor.

use std::sync::Arc;
use std::{fmt, mem};

use tokio::sync::{mpsc, watch};

use crate::schedule::{Input, LaneId};
use crate::supervisor::Notice;
use crate::{Part, Pool, PoolError, Records, ServerNumber};

/// How a lane names and numbers its records.
#[derive(Clone, Debug, Default)]
pub struct LaneOptions {
    /// The start of every request's key. It must be unique to this sender and this sequence.
    pub name: String,
    /// The index of the first record, which is not 0 when a sequence is resumed.
    pub first: u64,
    /// A record that has succeeded before. It lets a resumed lane tell bad records from a wrong
    /// set-up when only bad ones are left.
    pub known_good: Option<Records>,
    /// Travels with each of the lane's requests.
    pub tag: Option<Arc<str>>,
    /// For records that change what a server holds, and so must not be undone by older ones.
    pub outdates: Option<Outdates>,
    /// Is told of each request that holds the lane's records.
    pub observer: Option<Observer>,
}

/// Some of a lane's records, leaving for a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Departure {
    /// The index in the lane of the first.
    pub first: u64,
    /// How many there are.
    pub records: usize,
    /// Where they go.
    pub server: ServerNumber,
    /// Why they go again, unless this is the first time.
    pub cause: Option<String>,
}

impl fmt::Display for Departure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "server {}", self.server)?;
        self.cause.as_ref().map_or(Ok(()), |cause| write!(formatter, ", {cause}"))
    }
}

/// Hears of a lane's departures, before their results come out.
#[derive(Clone)]
pub struct Observer(pub(crate) Arc<dyn Fn(&Departure) + Send + Sync>);

impl Observer {
    /// `hear` runs on the pool's thread, and must not block.
    pub fn new(hear: impl Fn(&Departure) + Send + Sync + 'static) -> Self {
        Self(Arc::new(hear))
    }
}

impl fmt::Debug for Observer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Observer")
    }
}

/// Tells which earlier records a lane's own make stale. The pool tests servers with records that it
/// has sent before. It stops doing so with these, and the lane waits for any request that has one in
/// flight, though its own lane has been abandoned.
#[derive(Clone)]
pub struct Outdates(Arc<RecordTest>);

type RecordTest = dyn Fn(&[u8]) -> bool + Send + Sync;

impl Outdates {
    /// `is_stale` runs on the pool's thread, for a few records at most.
    pub fn new(is_stale: impl Fn(&[u8]) -> bool + Send + Sync + 'static) -> Self {
        Self(Arc::new(is_stale))
    }

    pub(crate) fn any_of(&self, records: &Records) -> bool {
        records.iter().any(self.0.as_ref())
    }
}

impl fmt::Debug for Outdates {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Outdates")
    }
}

pub(crate) enum Delivery {
    Parts(Vec<Part>),
    End(Result<(), PoolError>),
}

/// Where records enter a lane. Dropping it ends the lane's input.
pub struct Feed {
    pool: Pool,
    lane: LaneId,
    window_bytes: usize,
    sent_bytes: u64,
    released_bytes: watch::Receiver<u64>,
}

/// Where a lane's records come out. Dropping it abandons the lane.
pub struct Results {
    pool: Pool,
    lane: LaneId,
    deliveries: mpsc::UnboundedReceiver<Delivery>,
    released_bytes: watch::Sender<u64>,
    lent: Weights,
    ending: Option<Result<(), PoolError>>,
}

#[derive(Default)]
struct Weights {
    records: usize,
    replies: usize,
}

pub(crate) fn open(
    pool: &Pool,
    lane: LaneId,
    options: LaneOptions,
    window_bytes: usize,
) -> (Feed, Results) {
    let (reader, deliveries) = mpsc::unbounded_channel();
    let (release, released_bytes) = watch::channel(0);
    pool.notify(Notice::LaneOpened { lane, options, reader });
    let feed = Feed { pool: pool.clone(), lane, window_bytes, sent_bytes: 0, released_bytes };
    let results = Results {
        pool: pool.clone(),
        lane,
        deliveries,
        released_bytes: release,
        lent: Weights::default(),
        ending: None,
    };
    (feed, results)
}

impl Feed {
    /// Adds records, once the lane has room. An empty lane has room for anything.
    ///
    /// # Errors
    /// If the [`Results`] have been dropped.
    pub async fn send(&mut self, records: Records) -> Result<(), PoolError> {
        let weight = records.weight() as u64;
        let most_held = (self.window_bytes as u64).saturating_sub(weight);
        let sent = self.sent_bytes;
        let room = self.released_bytes.wait_for(|released| sent - released <= most_held);
        room.await.map_err(|_| PoolError::ShutDown)?;
        self.sent_bytes += weight;
        self.pool.notify(Notice::Happened(Input::RecordsAdded { lane: self.lane, records }));
        Ok(())
    }

    /// Ends once the [`Results`] have been dropped.
    pub async fn abandoned(&mut self) {
        let _ = self.released_bytes.wait_for(|_| false).await;
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.pool.notify(Notice::Happened(Input::FeedClosed { lane: self.lane }));
    }
}

impl Results {
    /// The next parts in order, or `None` once every record has come out.
    ///
    /// The parts count against the pool's memory until the next call.
    ///
    /// # Errors
    /// If the lane ended with records unsettled. What settled in order before that came out first.
    pub async fn next(&mut self) -> Result<Option<Vec<Part>>, PoolError> {
        self.release();
        if let Some(ending) = &self.ending {
            return ending.clone().map(|()| None);
        }
        let ending = match self.deliveries.recv().await {
            Some(Delivery::Parts(parts)) => {
                self.lent.records = parts.iter().map(|part| part.records.weight()).sum();
                self.lent.replies = parts.iter().map(Part::reply_weight).sum();
                return Ok(Some(parts));
            }
            Some(Delivery::End(ending)) => ending,
            None => Err(PoolError::ShutDown),
        };
        self.ending.insert(ending).clone().map(|()| None)
    }

    fn release(&mut self) {
        let Weights { records, replies: bytes } = mem::take(&mut self.lent);
        if records > 0 {
            self.pool.notify(Notice::Happened(Input::RepliesConsumed { lane: self.lane, bytes }));
            self.released_bytes.send_modify(|released| *released += records as u64);
        }
    }
}

impl Drop for Results {
    fn drop(&mut self) {
        self.pool.notify(Notice::Happened(Input::LaneAbandoned { lane: self.lane }));
    }
}
