//! Sends one group of a shipment's operations: reads their lines, leaves out those that the child
//! could never take, and hands the rest to the channel.

use std::sync::Arc;

use chunkrelay_actors::{Observer, Part, Records};

use super::channel::Channel;
use crate::hub::error::{HubError, Result};
use crate::hub::parcels::{Entry, Parcel};
use crate::hub::payloads::BlockId;
use crate::hub::trail;
use crate::protocol::index::SYNC_RECORD;
use crate::sql::Sql;
use crate::tracking::Kind;

/// One operation of a shipment.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    /// Its parcel's place in the shipment.
    pub parcel: usize,
    /// Its place in that parcel. A sync has none.
    pub entry: Option<usize>,
}

impl Slot {
    pub fn entry_in(self, parcels: &[Arc<Parcel>]) -> Option<&Entry> {
        Some(&parcels[self.parcel].entries[self.entry?])
    }
}

/// Each run of `slots` that is in one parcel, with that parcel's place.
pub(super) fn by_parcel(slots: &[Slot]) -> impl Iterator<Item = (usize, &[Slot])> {
    slots.chunk_by(|one, other| one.parcel == other.parcel).map(|run| (run[0].parcel, run))
}

pub(super) struct Sending<'a> {
    pub channel: &'a Channel<'a>,
    pub parcels: &'a [Arc<Parcel>],
    pub group: &'a [Slot],
    /// How many groups of the shipment come before it.
    pub nth: usize,
    /// Whether its operations have been sent before.
    pub is_repeat: bool,
}

/// A group as it went out.
#[derive(Default)]
pub(super) struct Sent {
    pub slots: Vec<Slot>,
    pub parts: Vec<Part>,
    /// These never left.
    pub refused: Vec<(Slot, String)>,
}

impl Sending<'_> {
    pub async fn send(self) -> Sent {
        let core = self.channel.core;
        let bytes = core.store.insist(async || self.size()).await;
        let _room = self.channel.room_for(bytes).await;
        let (mut sent, text) = core.store.insist(async || self.load(bytes)).await;
        // A restart cuts the first group as before, so the child can tell that it has seen it.
        let name = format!("{:016x}.{}", self.parcels[0].nonce, self.nth);
        let observer = core.shipper.is_some().then(|| self.observer(sent.slots.clone()));
        sent.parts =
            self.channel.send(&name, self.parcels, Records::from_lines(text), observer).await;
        sent
    }

    /// Judged by the mean length of a line in each block.
    fn size(&self) -> Result<usize> {
        let mean_line = "SELECT bytes / lines FROM blocks WHERE id = ?";
        self.channel.core.store.read(|db| {
            let mut bytes = 0;
            for (parcel, slots) in by_parcel(self.group) {
                let mean = db.value::<i64>(mean_line, [self.parcels[parcel].block])?;
                bytes += mean.unwrap_or(0) as usize * slots.len();
            }
            Ok(bytes)
        })
    }

    fn load(&self, bytes: usize) -> Result<(Sent, Vec<u8>)> {
        let Channel { core, child, .. } = self.channel;
        let mut sent = Sent::default();
        let mut text = Vec::with_capacity(bytes * 9 / 8);
        for (parcel, slots) in by_parcel(self.group) {
            let Some(block) = self.parcels[parcel].block else {
                return Ok((Sent { slots: slots.into(), ..sent }, SYNC_RECORD.into()));
            };
            let records = match core.store.load(block) {
                Err(HubError::Damaged(why)) => {
                    self.log_damage(block, &why)?;
                    sent.refused.extend(slots.iter().map(|&slot| (slot, why.clone())));
                    continue;
                }
                records => records?,
            };
            let lines: Vec<_> = records.iter().collect();
            for &slot in slots {
                let Some(entry) = slot.entry_in(self.parcels) else { continue };
                let line = entry.text(&lines, &core.plan.reference_field);
                if let Some(Err(why)) = child.api.as_ref().map(|api| api.index.check(&line)) {
                    sent.refused.push((slot, why));
                } else {
                    text.extend_from_slice(&line);
                    text.push(b'\n');
                    sent.slots.push(slot);
                }
            }
        }
        Ok((sent, text))
    }

    /// A block that a cancel has freed is missing too, and that is no damage.
    fn log_damage(&self, block: BlockId, why: &str) -> Result<()> {
        let is_queued = "SELECT 1 FROM parcels WHERE block = ?";
        if self.channel.core.store.read(|db| Ok(db.finds(is_queued, [block])?))? {
            tracing::error!(event = "damaged", "{why}");
        }
        Ok(())
    }

    /// Notes each request that holds any of `slots`.
    fn observer(&self, slots: Vec<Slot>) -> Observer {
        let post = self.channel.core.store.poster();
        let parcels = self.parcels.to_vec();
        let is_repeat = self.is_repeat;
        Observer::new(move |departure| {
            let kind = if is_repeat { Kind::Retried } else { Kind::of(departure) };
            let departed = &slots[departure.first as usize..][..departure.records];
            for (parcel, slots) in by_parcel(departed) {
                let parcel = parcels[parcel].clone();
                let slots = slots.to_vec();
                let how = departure.to_string();
                post(Box::new(move |change| {
                    let entries = slots.iter().filter_map(|slot| parcel.entries.get(slot.entry?));
                    trail::note_parcel(change, kind, &parcel, Some(&how), entries)
                }));
            }
        })
    }
}
