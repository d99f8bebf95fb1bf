//! Linked documents: storing them with their links, finding what a change touches, and building the
//! aggregates. It works inside its caller's transaction, and knows nothing of jobs or children.

mod aggregate;
mod editor;
mod gather;
mod graph;
mod impact;
mod inspect;
mod links;
mod node;
mod rules;
mod settings;

pub use aggregate::Aggregate;
pub use editor::{Editor, Seed};
pub use graph::{DocumentId, Graph, Outdated, Stored};
pub use inspect::{Inspection, Link};
pub use node::Node;
pub use rules::{Rules, Type};
pub use settings::Settings;
