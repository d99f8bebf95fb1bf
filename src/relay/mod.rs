//! The sending side of the library: records in, results out, over a pool of HTTP servers.

mod builder;
mod iter;
mod output;
mod stream;

use bytes::Bytes;
use chunkrelay_actors::{Feed, LaneOptions, Pool, PoolError, Results, Status};
use futures_util::{Stream, StreamExt};

pub use builder::RelayBuilder;
pub use output::{Output, Rejected};

/// What can go wrong with a [`Relay`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The relay could not be started.
    #[error("{0}")]
    Setup(String),
    /// A record holds a line break, so it cannot travel as one line. Nothing after it is sent.
    #[error("record {index} holds a line break; serialise each record on one line")]
    LineBreak {
        /// Its place in the input, from 0.
        index: u64,
    },
    /// The servers refuse one record. The records after it still come out.
    #[error(transparent)]
    Rejected(#[from] Rejected),
    /// The pool gave up, or was shut down. Nothing more comes out.
    #[error(transparent)]
    Stopped(#[from] PoolError),
}

/// A running pool of numbered servers.
///
/// Clones share it. It stops on [`Relay::shut_down`], or when its last clone, stream and iterator
/// are dropped. A record is one line of bytes, given and returned without its newline.
#[derive(Clone)]
pub struct Relay {
    pool: Pool,
}

impl Relay {
    /// Starts on the settings for a relay.
    pub fn builder() -> RelayBuilder {
        RelayBuilder::default()
    }

    /// Sends a chunk of records and waits for all of them to settle.
    ///
    /// ```
    /// # use chunkrelay::{Relay, WorkError, Worker};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let worker = Worker::builder().serve(|record| match record {
    ///     b"13" => Err(WorkError::bad_data("unlucky")),
    ///     _ => Ok(record.to_vec()),
    /// })?;
    /// let relay = Relay::builder().server(worker.url()).start()?;
    ///
    /// let output = relay.submit(["12", "13", "14"]).await?;
    /// assert_eq!(output.records, ["12", "14"]);
    /// assert_eq!(output.rejected[0].index, 1);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// [`Error::Stopped`] or [`Error::LineBreak`]. Rejected records are part of the [`Output`].
    pub async fn submit<R: AsRef<[u8]>>(
        &self,
        records: impl IntoIterator<Item = R>,
    ) -> Result<Output, Error> {
        let mut results = std::pin::pin!(self.stream(futures_util::stream::iter(records)));
        let mut output = Output::default();
        while let Some(result) = results.next().await {
            match result {
                Ok(record) => output.records.push(record),
                Err(Error::Rejected(rejected)) => output.rejected.push(rejected),
                Err(error) => return Err(error),
            }
        }
        Ok(output)
    }

    /// [`Relay::submit`] for plain threads.
    ///
    /// # Errors
    /// As for [`Relay::submit`].
    pub fn submit_blocking<R: AsRef<[u8]>>(
        &self,
        records: impl IntoIterator<Item = R>,
    ) -> Result<Output, Error> {
        futures_executor::block_on(tokio::task::unconstrained(self.submit(records)))
    }

    /// Turns a stream of records into a stream of results, in order and in bounded memory.
    ///
    /// An [`Error::Rejected`] stands in the place of its record. Any other error is the last item.
    ///
    /// ```
    /// # use chunkrelay::{Relay, Worker};
    /// use futures_util::{TryStreamExt, stream};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let worker = Worker::builder().serve(|record| Ok([b"[", record, b"]"].concat()))?;
    /// let relay = Relay::builder().server(worker.url()).start()?;
    ///
    /// let numbers = stream::iter((1..=3).map(|number| number.to_string()));
    /// let results: Vec<_> = relay.stream(numbers).try_collect().await?;
    /// assert_eq!(results, ["[1]", "[2]", "[3]"]);
    /// # Ok(()) }
    /// ```
    pub fn stream<S>(&self, records: S) -> impl Stream<Item = Result<Bytes, Error>> + use<S>
    where
        S: Stream,
        S::Item: AsRef<[u8]>,
    {
        let (feed, results) = self.open_lane();
        stream::batches(stream::feed_from(records, feed), results)
            .flat_map(futures_util::stream::iter)
    }

    /// [`Relay::stream`] for plain threads. `records` is read on a thread of its own, so results
    /// keep coming while it blocks.
    ///
    /// # Panics
    /// If `records` does, once the results before that point have come out.
    pub fn iter<I>(&self, records: I) -> impl Iterator<Item = Result<Bytes, Error>> + use<I>
    where
        I: IntoIterator + Send + 'static,
        I::Item: AsRef<[u8]>,
    {
        let (feed, results) = self.open_lane();
        iter::results_for(records, feed, results)
    }

    /// What each server has done so far, and its state.
    pub fn status(&self) -> Status {
        self.pool.status()
    }

    /// Stops at once, for every clone. Unfinished streams end with [`Error::Stopped`].
    pub fn shut_down(&self) {
        self.pool.shut_down();
    }

    fn open_lane(&self) -> (Feed, Results) {
        let name = format!("chunkrelay-{:016x}", fastrand::u64(..));
        self.pool.open(LaneOptions { name, ..LaneOptions::default() })
    }
}
