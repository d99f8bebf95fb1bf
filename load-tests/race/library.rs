//! The library as a program would embed it, for survey.py to time. It keeps the system's allocator.
//!
//! - `library iter|stream INPUT OUTPUT URL...` sends the lines of a file, one by one.
//! - `library serve ADDRESS` serves a closure that adds one to each record's `id`.

use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};

use chunkrelay::{Bytes, Relay, WorkError, Worker};
use futures_util::stream;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

const BUFFER_BYTES: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    id: u64,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    title: Option<&'a RawValue>,
    #[serde(borrow, skip_serializing_if = "Option::is_none")]
    text: Option<&'a RawValue>,
}

fn add_one(line: &[u8]) -> Result<Vec<u8>, WorkError> {
    let mut record: Record = serde_json::from_slice(line)?;
    record.id += 1;
    Ok(serde_json::to_vec(&record)?)
}

fn write_all(
    results: impl Iterator<Item = Result<Bytes, chunkrelay::Error>>,
    path: &str,
) -> Result<(), Box<dyn Error>> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, File::create(path)?);
    for result in results {
        output.write_all(&result?)?;
        output.write_all(b"\n")?;
    }
    Ok(output.flush()?)
}

fn main() -> Result<(), Box<dyn Error>> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => {
            let _worker = Worker::builder().listen(address.parse()?).serve(add_one)?;
            loop {
                std::thread::park();
            }
        }
        [call @ ("iter" | "stream"), input, output, urls @ ..] => {
            let relay = Relay::builder().servers(urls).start()?;
            let input = BufReader::with_capacity(BUFFER_BYTES, File::open(input)?);
            let records = input.split(b'\n').map_while(Result::ok);
            if *call == "iter" {
                return write_all(relay.iter(records), output);
            }
            let results = Box::pin(relay.stream(stream::iter(records)));
            write_all(futures_executor::block_on_stream(results), output)
        }
        _ => Err("usage: library iter|stream INPUT OUTPUT URL... | serve ADDRESS".into()),
    }
}
