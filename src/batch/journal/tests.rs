//! SIGKILL cannot reveal a missing sync, since the kernel still writes what it holds. These tests
//! run on a disk that loses or tears whatever was not synced, and that fails each step in turn.

use std::collections::BTreeMap;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::super::checkpoint::{Checkpoint, Progress};
use super::super::disk::{Disk, DiskFile};
use super::super::log::Log;
use super::{Error, Journal};

const OUTPUT: &str = "out/result";
const REJECTS: &str = "elsewhere/rejects";
const RECORDS: u64 = 9;

#[derive(Clone, Default)]
struct Content {
    cached: Vec<u8>,
    synced: Vec<u8>,
}

#[derive(Default)]
struct State {
    contents: Vec<Content>,
    names: BTreeMap<PathBuf, usize>,
    synced_names: BTreeMap<PathBuf, usize>,
    steps: usize,
    /// This step fails, and so do all after it if the power has gone.
    failing_step: Option<usize>,
    power_goes: bool,
}

#[derive(Clone, Default)]
struct FlakyDisk(Arc<Mutex<State>>);

struct FlakyFile(FlakyDisk, usize);

impl FlakyDisk {
    fn step<T>(&self, act: impl FnOnce(&mut State) -> T) -> io::Result<T> {
        let state = &mut *self.0.lock().unwrap();
        state.steps += 1;
        match state.failing_step {
            Some(step) if state.steps == step || (state.power_goes && state.steps > step) => {
                Err(io::ErrorKind::StorageFull.into())
            }
            _ => Ok(act(state)),
        }
    }

    fn fail_at(&self, step: Option<usize>, power_goes: bool) {
        let state = &mut *self.0.lock().unwrap();
        (state.steps, state.failing_step, state.power_goes) = (0, step, power_goes);
    }

    /// Each name, and each file's unsynced tail, may or may not have reached the disk.
    fn reboot(&self, random: &mut fastrand::Rng) {
        let state = &mut *self.0.lock().unwrap();
        let paths: Vec<_> = state.names.keys().chain(state.synced_names.keys()).cloned().collect();
        let mut names = BTreeMap::new();
        for path in paths {
            let version = if random.bool() { &state.names } else { &state.synced_names };
            names.extend(version.get(&path).map(|&file| (path, file)));
        }
        // A rename is atomic, so no file has two names.
        let latest = state.names.clone();
        let is_renamed = |path: &PathBuf, file: usize, names: &BTreeMap<PathBuf, usize>| {
            latest.get(path) != Some(&file)
                && names.iter().any(|(other, &same)| other != path && same == file)
        };
        state.names = names
            .iter()
            .filter(|&(path, &file)| !is_renamed(path, file, &names))
            .map(|(path, &file)| (path.clone(), file))
            .collect();
        for (path, &file) in &latest {
            let is_lost = !state.names.values().any(|&kept| kept == file);
            if is_lost && state.synced_names.values().any(|&synced| synced == file) {
                state.names.insert(path.clone(), file);
            }
        }
        state.synced_names = state.names.clone();
        for Content { cached, synced } in &mut state.contents {
            let shared = cached.iter().zip(&*synced).take_while(|(new, old)| new == old).count();
            match random.u8(..3) {
                0 => cached.clone_from(synced),
                1 => cached.truncate(random.usize(shared..=cached.len())),
                _ => cached[shared..].fill(0),
            }
            synced.clone_from(cached);
        }
    }

    fn text(&self, path: &str) -> Option<String> {
        let state = self.0.lock().unwrap();
        let content = &state.contents[*state.names.get(Path::new(path))?];
        Some(String::from_utf8_lossy(&content.cached).into_owned())
    }

    fn edit(&self, path: &str, change: impl FnOnce(&mut Vec<u8>)) {
        let state = &mut *self.0.lock().unwrap();
        change(&mut state.contents[state.names[Path::new(path)]].cached);
    }
}

impl Disk for FlakyDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        let file = self.step(|State { names, contents, .. }| {
            *names.entry(path.into()).or_insert_with(|| {
                contents.push(Content::default());
                contents.len() - 1
            })
        })?;
        Ok(Arc::new(FlakyFile(self.clone(), file)))
    }

    fn read(&self, path: &Path) -> io::Result<Option<Box<dyn Read>>> {
        let state = self.0.lock().unwrap();
        let bytes = state.names.get(path).map(|&file| state.contents[file].cached.clone());
        Ok(bytes.map(|bytes| Box::new(Cursor::new(bytes)) as _))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.step(|state| {
            let file = state.names.remove(from).unwrap();
            state.names.insert(to.into(), file);
        })
    }

    fn remove(&self, path: &Path) -> io::Result<bool> {
        self.step(|state| state.names.remove(path).is_some())
    }

    fn sync_apart(&self, path: &Path) -> io::Result<()> {
        self.open(path)?.sync()
    }

    fn sync_folder_of(&self, path: &Path) -> io::Result<()> {
        self.step(|State { names, synced_names, .. }| {
            synced_names.retain(|name, _| name.parent() != path.parent());
            let here = names.iter().filter(|(name, _)| name.parent() == path.parent());
            synced_names.extend(here.map(|(name, &file)| (name.clone(), file)));
        })
    }
}

impl DiskFile for FlakyFile {
    /// In two steps, so that a write can fail half way.
    fn append(&self, pieces: &[&[u8]]) -> io::Result<()> {
        let bytes = pieces.concat();
        let (front, back) = bytes.split_at(bytes.len() / 2);
        [front, back]
            .iter()
            .try_for_each(|half| self.0.step(|state| state.contents[self.1].cached.extend(*half)))
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.0.step(|state| state.contents[self.1].cached.resize(bytes as usize, 0))
    }

    fn sync(&self) -> io::Result<()> {
        self.0.step(|state| state.contents[self.1].synced = state.contents[self.1].cached.clone())
    }
}

fn is_reject(record: u64) -> bool {
    record % 4 == 2
}

fn lines(wanted: impl Fn(u64) -> bool) -> Option<String> {
    Some(
        (0..RECORDS)
            .filter(|&record| wanted(record))
            .map(|record| format!("record {record}\n"))
            .collect(),
    )
}

/// Does what the writer does, with a checkpoint after every other record. Returns where it began.
fn run(disk: &FlakyDisk, stop_after: u64) -> Result<u64, Error> {
    let disk: Arc<dyn Disk> = Arc::new(disk.clone());
    let journal = Journal { disk: disk.clone(), output: OUTPUT.into() };
    let checkpoint = journal.load()?.unwrap_or_else(|| Checkpoint::fresh(&BTreeMap::new()));
    let began = checkpoint.progress.records;
    let mut sinks = journal.check(checkpoint, Log::file(REJECTS.into(), disk))?;
    sinks.open()?;
    for record in began..stop_after {
        let log = if is_reject(record) { &mut sinks.rejects } else { &mut sinks.records };
        log.append(&[format!("record {record}\n").as_bytes()])?;
        let commit =
            sinks.advance(Progress { records: record + 1, ..Progress::default() }).unwrap();
        if record % 2 == 1 {
            commit.store()?;
        }
    }
    if stop_after == RECORDS {
        sinks.finish()?;
    }
    Ok(began)
}

fn assert_complete(disk: &FlakyDisk, story: &str) {
    assert_eq!(disk.text(OUTPUT), lines(|record| !is_reject(record)), "{story}");
    assert_eq!(disk.text(REJECTS), lines(is_reject), "{story}");
}

fn steps_of_a_run() -> usize {
    let disk = FlakyDisk::default();
    run(&disk, RECORDS).unwrap();
    disk.0.lock().unwrap().steps
}

#[test]
fn losing_power_at_any_step_and_again_while_resuming_loses_and_doubles_nothing() {
    let steps = steps_of_a_run();
    for (step, seed) in (1..=steps + 1).flat_map(|step| (0..40).map(move |seed| (step, seed))) {
        let disk = FlakyDisk::default();
        let story = format!("step {step}, seed {seed}");
        let mut random = fastrand::Rng::with_seed(seed);
        for failing_step in [Some(step), Some(random.usize(1..steps)), None] {
            disk.fail_at(failing_step, true);
            let ending = run(&disk, RECORDS);
            assert!(!matches!(ending, Err(Error::Refused(_))), "{story}: {ending:?}");
            disk.reboot(&mut random);
            if ending.is_ok() {
                break;
            } else if let Some(output) = disk.text(OUTPUT) {
                assert_eq!(Some(output), lines(|record| !is_reject(record)), "{story}");
            }
        }
        assert_complete(&disk, &story);
    }
}

#[test]
fn any_one_step_that_fails_is_an_error_and_the_next_run_carries_on() {
    for step in 1..=steps_of_a_run() {
        let disk = FlakyDisk::default();
        disk.fail_at(Some(step), false);
        assert!(matches!(run(&disk, RECORDS), Err(Error::Write { .. })), "step {step}");
        disk.fail_at(None, false);
        run(&disk, RECORDS).unwrap();
        assert_complete(&disk, &format!("step {step}"));
    }
}

#[test]
fn a_stored_checkpoint_survives_the_power_going() {
    for seed in 0..40 {
        let disk = FlakyDisk::default();
        run(&disk, 7).unwrap();
        disk.reboot(&mut fastrand::Rng::with_seed(seed));
        assert_eq!(run(&disk, RECORDS).unwrap(), 6);
    }
}

#[test]
fn a_torn_tail_heals_and_other_damage_is_named() {
    let after_damage = |path: &str, damage: fn(&mut Vec<u8>)| {
        let disk = FlakyDisk::default();
        run(&disk, 6).unwrap();
        disk.edit(path, damage);
        run(&disk, RECORDS).map(|_| assert_complete(&disk, path)).map_err(|error| error.to_string())
    };
    for path in ["out/result.partial", REJECTS, "out/result.checkpoint"] {
        assert_eq!(after_damage(path, |bytes| bytes.extend(b"half a li")), Ok(()));
        for damage in
            [|bytes: &mut Vec<u8>| bytes[2..6].fill(0), |bytes: &mut Vec<u8>| bytes.truncate(4)]
        {
            let error = after_damage(path, damage).unwrap_err();
            assert!(error.contains(path) && error.contains("--restart"), "{error}");
        }
    }
    let newer = after_damage("out/result.checkpoint", |bytes| *bytes = b"{\"version\":2}\n".into());
    assert!(newer.unwrap_err().contains("newer chunkrelay"));
}
