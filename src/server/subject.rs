//! What a dashboard watches: a hub or a run.

use std::sync::Arc;

use chunkrelay_actors::Pool;

use crate::batch::Tally;
use crate::hub::Hub;
use crate::tracking::{Shipper, Tracker};

pub enum Subject {
    Hub(Hub),
    Run { title: String, tally: Arc<Tally>, pool: Pool, tracker: Option<Arc<Tracker>> },
}

pub(super) struct NamedPool<'a> {
    pub role: &'static str,
    /// Empty, unless its role is `child`.
    pub child: &'a str,
    pub pool: &'a Pool,
}

impl Subject {
    pub(super) fn shipper(&self) -> Option<&Shipper> {
        match self {
            Self::Hub(hub) => hub.shipper(),
            Self::Run { tracker, .. } => tracker.as_deref().map(Tracker::shipper),
        }
    }

    pub(super) fn pools(&self) -> Vec<NamedPool<'_>> {
        let of_a_hub = |(child, pool)| match child {
            Some(child) => NamedPool { role: "child", child, pool },
            None => NamedPool { role: "transform", child: "", pool },
        };
        match self {
            Self::Hub(hub) => hub.pools().map(of_a_hub).collect(),
            Self::Run { pool, .. } => vec![NamedPool { role: "run", child: "", pool }],
        }
    }
}
