//! What a chunk costs one pool with 3 servers and with 1,000:
//! `cargo bench -p chunkrelay-actors --bench fleet`.
//!
//! The servers are futures in this process, so the time is all the pool's own.

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chunkrelay_actors::{
    Endpoint, Failure, LaneOptions, Pool, PoolConfig, Records, Reply, Request,
};
use futures_util::future::LocalBoxFuture;

const CHUNKS: usize = 500_000;
const CHUNK_RECORDS: usize = 10;
const ROUNDS: usize = 7;

struct Echo;

impl Endpoint for Echo {
    fn name(&self) -> String {
        "echo".into()
    }

    fn ping(&self) -> LocalBoxFuture<'_, Result<(), Failure>> {
        Box::pin(async { Ok(()) })
    }

    fn process(&self, request: Request) -> LocalBoxFuture<'_, Result<Reply, Failure>> {
        let text = request.records.segments().collect::<Vec<_>>().concat().into();
        Box::pin(async move { Ok(Reply { text, records: request.records.len() }) })
    }
}

fn time_for_a_chunk(servers: usize) -> Result<Duration, Box<dyn Error>> {
    let mut config = PoolConfig::default();
    config.chunk_records = CHUNK_RECORDS.try_into().ok();
    let pool = Pool::start((0..servers).map(|_| Arc::new(Echo) as _).collect(), config)?;
    let block = Records::from_lines(format!("\"{}\"\n", "x".repeat(247)).repeat(1000));
    let (mut feed, mut results) = pool.open(LaneOptions::default());
    let send = async move {
        for _ in 0..CHUNKS * CHUNK_RECORDS / block.len() {
            feed.send(block.clone()).await?;
        }
        Ok(())
    };
    let receive = async {
        while results.next().await?.is_some() {}
        Ok::<_, chunkrelay_actors::PoolError>(())
    };
    let started = Instant::now();
    futures_executor::block_on(futures_util::future::try_join(send, receive))?;
    let took = started.elapsed();
    let status = pool.status();
    assert_eq!(status.chunks, CHUNKS as u64);
    assert!(status.servers.iter().all(|server| server.chunks > 0), "a server got no work");
    Ok(took / CHUNKS as u32)
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut few = Vec::new();
    let mut many = Vec::new();
    for _ in 0..ROUNDS {
        few.push(time_for_a_chunk(3)?);
        many.push(time_for_a_chunk(1000)?);
    }
    let [few, many] = [few, many].map(|mut times| *times.select_nth_unstable(ROUNDS / 2).1);
    let ratio = many.div_duration_f64(few);
    println!("a chunk takes {few:?} with 3 servers and {many:?} with 1,000: a ratio of {ratio:.2}");
    Ok(())
}
