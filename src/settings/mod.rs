//! Settings: flags over `CHUNKRELAY_*` variables over a file.
//!
//! Each setting is declared once, as a flag. The file and the environment only change that flag's
//! default, so all three are parsed, checked and documented by the same code.

mod api;
mod custom;
mod door;
mod files;
mod layers;
mod pool;
mod servers;
mod tracking;
mod values;
mod work;

pub use api::{ApiSettings, TEXT_FIELD};
pub use door::DoorSettings;
pub use files::{ReadSettings, WriteSettings};
pub use layers::with_defaults;
pub use pool::PoolSettings;
pub use servers::{ServerSettings, TrustSettings};
pub use tracking::TrackingSettings;
pub use values::{listen_address, secret};
pub use work::FilterSettings;
