//! Seeded faults against real processes. The expected output is worked out here, by other code.

use std::fmt::Write;
use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};

const WORKERS: usize = 3;
const RECORDS: u64 = 6000;
/// Drops some records, doubles some, and fails on those whose `n` is not a number.
const FILTER: &str = "(.n + 1) as $next | range(.n % 3) | {$next, copy: .}";
const LONGEST_JOB: Duration = Duration::from_secs(300);

#[derive(Debug, Default)]
pub struct Totals {
    pub jobs: u64,
    pub workers_killed: u64,
    pub workers_frozen: u64,
    pub runs_killed: u64,
    pub runs_interrupted: u64,
}

/// A free port below those that the system hands out, so that it stays free while a worker is dead.
pub fn unused_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let next =
        || 10_000 + ((std::process::id() * 211 + TRIED.fetch_add(1, Relaxed)) % 20_000) as u16;
    std::iter::repeat_with(next)
        .find(|&port| std::net::TcpStream::connect(("127.0.0.1", port)).is_err())
        .unwrap()
}

struct Process(Child);

impl Process {
    fn start(program: &Path, folder: &Path, words: &[&str]) -> Self {
        let log = File::options().append(true).create(true).open(folder.join("log")).unwrap();
        let mut command = Command::new(program);
        command.args(words).current_dir(folder).env_clear().stdin(Stdio::null()).stderr(log);
        Self(command.spawn().unwrap())
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

enum Worker {
    Dead,
    Up(Process),
    Frozen(Process),
}

#[derive(Default)]
struct Job {
    input: String,
    output: String,
    rejected_lines: Vec<u64>,
}

impl Job {
    fn new(random: &mut Rng) -> Self {
        let mut job = Self::default();
        for line in 1..=RECORDS {
            // Few distinct values, so that many lines are identical.
            let n = random.u64(..50);
            if random.u64(..RECORDS) < 4 {
                job.input += "{\"n\":\"bad\"}\n";
                job.rejected_lines.push(line);
                continue;
            }
            writeln!(job.input, "{{\"n\":{n}}}").unwrap();
            (0..n % 3).for_each(|copy| {
                writeln!(job.output, "{{\"next\":{},\"copy\":{copy}}}", n + 1).unwrap()
            });
        }
        job
    }

    fn is_done_in(&self, folder: &Path) -> bool {
        let rejects = fs::read_to_string(folder.join("out.rejects.jsonl")).unwrap_or_default();
        let line_of = |reject| {
            serde_json::from_str::<serde_json::Value>(reject).unwrap()["line"].as_u64().unwrap()
        };
        fs::read_to_string(folder.join("out")).unwrap() == self.output
            && rejects.lines().map(line_of).eq(self.rejected_lines.iter().copied())
    }
}

struct Storm<'a> {
    program: &'a Path,
    folder: &'a Path,
    random: Rng,
    addresses: [String; WORKERS],
    workers: [Worker; WORKERS],
    totals: Totals,
}

/// Runs jobs until `kills` processes have been killed. It panics at the first wrong byte.
pub fn rage(program: &Path, seed: u64, kills: u64) -> Totals {
    let mut folder = tempfile::tempdir().unwrap();
    folder.disable_cleanup(true);
    println!("seed {seed}; if it fails, the files and the log are in {}", folder.path().display());
    let mut storm = Storm {
        program,
        folder: folder.path(),
        random: Rng::with_seed(seed),
        addresses: [(); WORKERS].map(|()| format!("127.0.0.1:{}", unused_port())),
        workers: [(); WORKERS].map(|()| Worker::Dead),
        totals: Totals::default(),
    };
    while storm.totals.workers_killed + storm.totals.runs_killed < kills {
        storm.weather_a_job();
    }
    let totals = storm.totals;
    folder.disable_cleanup(false);
    totals
}

impl Storm<'_> {
    fn weather_a_job(&mut self) {
        let job = Job::new(&mut self.random);
        let started = Instant::now();
        fs::write(self.folder.join("in"), &job.input).unwrap();
        let mut run = self.start_run();
        let mut is_interrupted = false;
        loop {
            assert!(started.elapsed() < LONGEST_JOB, "job {} does not end", self.totals.jobs);
            std::thread::sleep(Duration::from_millis(self.random.u64(10..120)));
            match (run.0.try_wait().unwrap().map(|status| status.code()), self.random.u32(..30)) {
                (Some(Some(code @ (0 | 3))), _) => {
                    assert_eq!(code == 0, job.rejected_lines.is_empty());
                    break;
                }
                (Some(code), _) => {
                    assert!(is_interrupted, "the run ended by itself, with {code:?}");
                    (run, is_interrupted) = (self.start_run(), false);
                }
                (None, 0..=2) => {
                    drop(run);
                    (run, is_interrupted) = (self.start_run(), false);
                    self.totals.runs_killed += 1;
                }
                (None, 3) => {
                    run.signal(Signal::TERM);
                    is_interrupted = true;
                    self.totals.runs_interrupted += 1;
                }
                (None, _) => self.disturb_a_worker(),
            }
        }
        assert!(job.is_done_in(self.folder), "job {} came out wrong", self.totals.jobs);
        self.totals.jobs += 1;
    }

    /// The rate makes the job last, and each run cuts it into other chunks.
    fn start_run(&mut self) -> Process {
        let size = format!("--chunk-records={}", self.random.usize(5..40));
        let mut words = vec!["run", "in", "-o", "out", "--rate", "200", &size];
        words.extend(self.addresses.iter().flat_map(|address| ["--server", address]));
        Process::start(self.program, self.folder, &words)
    }

    fn disturb_a_worker(&mut self) {
        let index = self.random.usize(..WORKERS);
        let worker = std::mem::replace(&mut self.workers[index], Worker::Dead);
        self.workers[index] = match (worker, self.random.u32(..6)) {
            (Worker::Dead, _) => {
                let words = ["worker", "--listen", &self.addresses[index], "--jq", FILTER];
                Worker::Up(Process::start(self.program, self.folder, &words))
            }
            (Worker::Up(_) | Worker::Frozen(_), 0..=2) => {
                self.totals.workers_killed += 1;
                Worker::Dead
            }
            (Worker::Up(process), 3) => {
                process.signal(Signal::STOP);
                self.totals.workers_frozen += 1;
                Worker::Frozen(process)
            }
            (Worker::Up(process) | Worker::Frozen(process), _) => {
                process.signal(Signal::CONT);
                Worker::Up(process)
            }
        };
    }
}
