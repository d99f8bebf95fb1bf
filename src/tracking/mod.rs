//! What happened to each document, kept where it can be asked for. It knows nothing of the stages
//! that report to it.
//!
//! ```text
//! a stage's Entry -> a segment of the spool -> the shipper -> a back end -> Events
//! ```
//!
//! A run or a worker reports through a [`Tracker`]. A hub makes segments itself, from entries that
//! it has committed with its own changes.

mod backend;
mod census;
mod event;
mod missing;
mod segment;
mod settings;
mod shipper;
mod spool;
mod trace;
mod tracker;

pub use backend::{Backend, Filter};
pub use census::SourceSummary;
pub use event::{Entry, Event, Kind, NOT_FORWARDED, References, source_name};
pub use settings::{Settings, WhenFull};
pub use shipper::Shipper;
pub use spool::DraftKind;
pub use trace::{Outcome, Standing, Step, Trace};
pub use tracker::Tracker;
