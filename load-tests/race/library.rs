//! The library as a program would embed it, for survey.py to time. It keeps the system's allocator.
//!
//! - `library iter|stream INPUT OUTPUT URL...` sends the lines of a file, one by one.
//! - `library serve ADDRESS` serves a closure that adds one to each record's `id`.

use std::error::Error;
use std::fs::File;
use std::future::ready;
use std::io::{BufRead, BufReader, BufWriter, Write};

use chunkrelay::{Bytes, Relay, WorkError, Worker};
use futures_util::{StreamExt, TryStreamExt, stream};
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

type Failure = Box<dyn Error>;

fn relay_file(call: &str, input: &str, output: &str, urls: &[&str]) -> Result<(), Failure> {
    let relay = Relay::builder().servers(urls).start()?;
    let input = BufReader::with_capacity(BUFFER_BYTES, File::open(input)?);
    let records = input.split(b'\n').map_while(Result::ok);
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, File::create(output)?);
    let mut write = |result: Result<Bytes, chunkrelay::Error>| -> Result<(), Failure> {
        output.write_all(&result?)?;
        Ok(output.write_all(b"\n")?)
    };
    if call == "iter" {
        relay.iter(records).try_for_each(write)?;
    } else {
        let results = relay.stream(stream::iter(records)).map(Ok);
        futures_executor::block_on(results.try_for_each(|result| ready(write(result))))?;
    }
    Ok(output.flush()?)
}

fn main() -> Result<(), Failure> {
    let words: Vec<_> = std::env::args().skip(1).collect();
    match &words.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", address] => {
            let _worker = Worker::builder().listen(address.parse()?).serve(add_one)?;
            loop {
                std::thread::park();
            }
        }
        [call @ ("iter" | "stream"), input, output, urls @ ..] => {
            relay_file(call, input, output, urls)
        }
        _ => Err("usage: library iter|stream INPUT OUTPUT URL... | serve ADDRESS".into()),
    }
}
