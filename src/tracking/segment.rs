//! The format of a spool's files: a line of JSON that heads the segment, and then for each entry a
//! line of JSON and a line for each of its references.

use std::hash::Hasher;
use std::io;

use chunkrelay_actors::Records;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::event::Entry;

const VERSION: u32 = 1;

/// Entries that reach a back end together or not at all.
pub struct Segment {
    /// Unique for all time.
    pub id: String,
    pub source: String,
    pub entries: Vec<Entry>,
    /// Whether any of its file could not be read. A torn last entry is no damage: it is what a crash
    /// leaves.
    pub is_damaged: bool,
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
    references.segments().for_each(|segment| hasher.write(&segment));
    hasher.finish()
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

/// Keeps the entries that can be read.
pub(super) fn decode(id: String, mut text: Vec<u8>) -> Result<Segment, String> {
    text.truncate(memchr::memrchr(b'\n', &text).map_or(0, |newline| newline + 1));
    let mut lines = Records::from_lines(text);
    let mut segment =
        Segment { id, source: "unknown".into(), entries: Vec::new(), is_damaged: false };
    match take_line(&mut lines) {
        Some(Ok(Head { version, .. })) if version > VERSION => {
            return Err(format!(
                "segment {} has version {version}, and this chunkrelay knows versions up to \
                 {VERSION}; upgrade it",
                segment.id
            ));
        }
        Some(Ok(head)) => segment.source = head.source,
        Some(Err(_)) => segment.is_damaged = true,
        None => {}
    }
    while let Some(head) = take_line(&mut lines) {
        let Ok(EntryHead { entry, count, hash }) = head else {
            segment.is_damaged = true;
            continue;
        };
        let mut rest = lines.clone();
        let references = rest.take_front(count);
        if hash_of(&references) == hash {
            segment.entries.push(Entry { references, ..entry });
            lines = rest;
        } else if references.len() < count && references.iter().all(looks_like_a_reference) {
            break;
        } else {
            segment.is_damaged = true;
        }
    }
    Ok(segment)
}

fn take_line<T: DeserializeOwned>(lines: &mut Records) -> Option<serde_json::Result<T>> {
    lines.take_front(1).iter().next().map(serde_json::from_slice)
}

fn looks_like_a_reference(line: &[u8]) -> bool {
    line.starts_with(b"\"") && !line.contains(&0)
}

#[test]
fn a_torn_tail_is_dropped_and_damage_costs_only_the_entries_that_it_touches() {
    let entry = |reference: &str| {
        let mut references = super::References::default();
        (0..3).for_each(|_| references.push(reference));
        encode(&Entry {
            time: crate::units::Timestamp(1),
            kind: super::Kind::Sent,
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
            .map(|segment| (segment.entries.len(), segment.is_damaged))
    };
    let whole = parts.concat();
    let second = parts[0].len() + parts[1].len();
    assert_eq!(read(&whole), Ok((3, false)));
    for cut in second..second + parts[2].len() {
        assert_eq!(read(&whole[..cut]), Ok((1, false)));
    }
    for place in second..second + parts[2].len() - 4 {
        let mut zeroed = whole.clone();
        zeroed[place..place + 3].fill(0);
        assert_eq!(read(&zeroed), Ok((2, true)), "{place}");
    }
    assert!(read(b"{\"version\":2,\"source\":\"s\"}\n").unwrap_err().contains("upgrade"));
}
