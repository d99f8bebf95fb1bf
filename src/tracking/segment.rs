//! The format of a spool's files: a line of JSON that heads the segment, and then for each entry a
//! line of JSON and a line for each of its references.

use std::io;

use chunkrelay_actors::Records;
use serde::{Deserialize, Serialize};

use super::event::Entry;

const VERSION: u32 = 1;

/// Entries that reach a back end together or not at all.
pub struct Segment {
    /// Unique for all time.
    pub id: String,
    pub source: String,
    pub entries: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    version: u32,
    source: String,
}

#[derive(Serialize, Deserialize)]
struct EntryHead {
    #[serde(flatten)]
    entry: Entry,
    count: usize,
    /// Of the references.
    hash: u64,
}

fn hash_of(references: &Records) -> u64 {
    let mut hasher = twox_hash::XxHash3_64::new();
    references.segments().for_each(|segment| std::hash::Hasher::write(&mut hasher, &segment));
    std::hash::Hasher::finish(&hasher)
}

fn line_of(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([serde_json::to_vec(value)?, vec![b'\n']].concat())
}

pub(super) fn head(source: &str) -> io::Result<Vec<u8>> {
    line_of(&Head { version: VERSION, source: source.into() })
}

pub(super) fn encode(entry: &Entry) -> io::Result<Vec<u8>> {
    let references = &entry.references;
    let mut text = line_of(&EntryHead {
        entry: entry.clone(),
        count: references.len(),
        hash: hash_of(references),
    })?;
    references.segments().for_each(|segment| text.extend_from_slice(&segment));
    Ok(text)
}

/// The entries that can be read, and whether any were damaged. A torn last one is no damage: it is
/// what a crash leaves.
pub(super) fn decode(id: String, mut text: Vec<u8>) -> Result<(Segment, bool), String> {
    text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |newline| newline + 1));
    let (mut lines, mut is_damaged) = (Records::from_lines(text), false);
    let first = lines.take_front(1);
    let head = first.iter().next().map(serde_json::from_slice::<Head>).transpose();
    if let Ok(Some(Head { version, .. })) = head
        && version > VERSION
    {
        return Err(format!(
            "segment {id} has version {version}, and this chunkrelay knows versions up to {VERSION}; upgrade it"
        ));
    }
    is_damaged |= head.is_err();
    let source = head.ok().flatten().map_or_else(|| "unknown".into(), |head| head.source);
    let mut segment = Segment { id, source, entries: Vec::new() };
    while let Some(head) = lines.take_front(1).iter().next().map(serde_json::from_slice) {
        let Ok(EntryHead { entry, count, hash }) = head else {
            is_damaged = true;
            continue;
        };
        let mut rest = lines.clone();
        let references = rest.take_front(count);
        if hash_of(&references) == hash {
            segment.entries.push(Entry { references, ..entry });
            lines = rest;
        } else if references.len() < count
            && references.iter().all(|line| line.starts_with(b"\"") && !line.contains(&0))
        {
            break;
        } else {
            is_damaged = true;
        }
    }
    Ok((segment, is_damaged))
}

#[test]
fn a_torn_tail_is_dropped_and_damage_costs_only_the_entries_that_it_touches() {
    let entry = |reference: &str| {
        let mut references = super::References::default();
        (0..3).for_each(|_| references.push(reference));
        let (time, kind) = (crate::units::Timestamp(1), super::Kind::Sent);
        encode(&Entry {
            time,
            kind,
            batch: None,
            job: None,
            detail: None,
            references: references.finish(),
        })
        .unwrap()
    };
    let parts = [head("s").unwrap(), entry("a"), entry("b\n\0"), entry("c")];
    let read = |text: &[u8]| {
        decode(String::new(), text.into())
            .map(|(segment, is_damaged)| (segment.entries.len(), is_damaged))
    };
    let (whole, second) = (parts.concat(), parts[0].len() + parts[1].len());
    assert_eq!(read(&whole), Ok((3, false)));
    (second..second + parts[2].len())
        .for_each(|cut| assert_eq!(read(&whole[..cut]), Ok((1, false))));
    for place in second..second + parts[2].len() - 4 {
        let mut zeroed = whole.clone();
        zeroed[place..place + 3].fill(0);
        assert_eq!(read(&zeroed), Ok((2, true)), "{place}");
    }
    assert!(read(b"{\"version\":2,\"source\":\"s\"}\n").unwrap_err().contains("upgrade"));
}
