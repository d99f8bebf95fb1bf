//! Processes chunks with a function in this process: a caller's closure, or a jq filter.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use super::{Processor, Slot, WorkError};
use crate::jq;
use crate::records::{LineBreak, push_line};

type ChunkFunction = dyn Fn(&[&[u8]], &mut Vec<u8>) -> Result<(), WorkError> + Send + Sync;

pub(super) struct Function(Arc<ChunkFunction>);

impl Function {
    pub fn of_records<R: AsRef<[u8]>>(
        process: impl Fn(&[&[u8]]) -> Result<Vec<R>, WorkError> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(move |records, reply| {
            for result in process(records)? {
                push_line(reply, result.as_ref()).map_err(|LineBreak| {
                    WorkError::fault("a result holds a line break; write it on one line")
                })?;
            }
            Ok(())
        }))
    }

    pub fn of_jq(filter: jq::Filter) -> Self {
        Self(Arc::new(move |records, reply| {
            let refuse = |why| WorkError::bad_data(format!("jq cannot process the record: {why}"));
            for record in records.iter().filter(|record| !record.trim_ascii().is_empty()) {
                for output in filter.run(jq::read(record).map_err(refuse)?, []) {
                    output.and_then(|value| jq::write(reply, &value)).map_err(refuse)?;
                    reply.push(b'\n');
                }
            }
            Ok(())
        }))
    }
}

impl Processor for Function {
    fn process(&self, chunk: Bytes, slot: Slot) -> LocalBoxFuture<'_, Result<Vec<u8>, WorkError>> {
        let function = self.0.clone();
        let work = tokio::task::spawn_blocking(move || {
            let _slot = slot;
            let records = chunkrelay_actors::Records::from_lines(chunk);
            let mut reply = Vec::with_capacity(records.byte_len());
            function(&records.iter().collect::<Vec<_>>(), &mut reply).map(|()| reply)
        });
        Box::pin(async { work.await? })
    }
}
