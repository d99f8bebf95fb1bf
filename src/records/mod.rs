//! Files to records and back. Whatever a file holds, a record is one line of JSON or of plain text.
//! It knows nothing of servers, chunks or checkpoints.

mod block;
mod document;
mod fields;
mod format;
#[cfg(test)]
mod fuzz;
mod input;
mod read;
mod rejects;
mod shard;
#[cfg(test)]
mod tests;
mod write;

pub use block::{Block, LineBreak, Origin, Unreadable, push_line};
pub use document::{ACTION_FIELD, Action, Document, push_object, reference_in};
pub use fields::{Fields, push_string, text_of};
pub use format::{Compression, Format};
pub use input::Input;
pub use read::{ReadError, ReadOptions, Screen, read, read_json_lines, unless_nothing_is_readable};
pub use rejects::Reject;
pub use shard::Shard;
pub use write::{Conversion, Converted};
