//! The examples in `configs/` and in the docs work as written.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::thread;

use regex::{Captures, Regex};
use rustix::process::Signal;

use crate::storm::unused_port;
use crate::support::{Folder, HubProcess, Running, dead_url, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const HUB: &str = "127.0.0.1:7400";
const WORKER: &str = "127.0.0.1:7401";

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

fn files_in(folder: &str) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(Path::new(ROOT).join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file())
}

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|own| own == extension)
}

/// Stands a free port in for each fixed one, so that an example meets nothing else on this machine.
#[derive(Default)]
struct Ports(HashMap<String, u16>);

impl Ports {
    fn replace_in(&mut self, text: &str) -> String {
        static ADDRESS: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"127\.0\.0\.1:(\d+)").unwrap());
        let free = |fixed: &Captures<'_>| {
            format!("127.0.0.1:{}", self.0.entry(fixed[1].into()).or_insert_with(unused_port))
        };
        ADDRESS.replace_all(text, free).into()
    }
}

#[test]
fn the_demo_cleans_up_the_catalogue() {
    let folder = Folder::new();
    let ended = Running::start(folder.command("run -c configs/demo.toml").current_dir(ROOT))
        .wait()
        .exits(0);
    let first = r#"{"sku":"KT-1042","title":"Steel kettle 1.7 l","price":34.9,"in_stock":true,"tags":["kitchen","steel"]}"#;
    assert_eq!((ended.stdout.lines().next(), ended.stdout.lines().count()), (Some(first), 10));
}

#[test]
fn the_hub_demo_shares_the_products_between_its_files() {
    let hub = HubProcess::start(&read("configs/hub-demo.toml"));
    hub.run(&format!("push '{ROOT}/configs/products.jsonl' --sync")).exits(0);
    let [east, west] =
        ["east", "west"].map(|name| hub.folder.json_lines(&format!("hub-demo/{name}.jsonl")).len());
    assert!(east + west == 8 && east > 0 && west > 0, "{east} and {west}");
}

#[test]
fn every_settings_file_loads() {
    let files: Vec<_> = files_in("configs").filter(|file| has_extension(file, "toml")).collect();
    assert!(files.len() >= 2);
    for file in files {
        if file.file_name().unwrap().to_string_lossy().starts_with("hub-") {
            HubProcess::start(&Ports::default().replace_in(&read(file))).overview();
            continue;
        }
        let line = format!("run -c '{}' configs/catalogue.jsonl --dry-run", file.display());
        Running::start(Folder::new().command(&line).current_dir(ROOT)).wait().exits(0);
    }
}

#[test]
#[ignore = "needs python3"]
fn the_python_worker_in_the_docs_works() {
    let blocks = blocks_in(&read("docs/worker-protocol.md"));
    let code = &blocks.iter().find(|block| block.language == "python").unwrap().text;
    let port = unused_port();
    let _worker = Running::start(
        Command::new("python3").args(["-c", &code.replace("7401", &port.to_string())]),
    );
    wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let ended = Folder::with_input("{\"title\":\"a\"}\n{\"id\":2}\n")
        .run(&format!("run in --server 127.0.0.1:{port}"));
    assert_eq!(ended.exits(3).stdout, "{\"title\": \"A\"}\n");
}

#[test]
#[ignore = "needs python3"]
fn the_sample_script_scores_every_product() {
    let line = "run configs/products.jsonl --exec configs/score.py --persistent";
    let ended = Running::start(Folder::new().command(line).current_dir(ROOT)).wait().exits(0);
    assert_eq!(ended.stdout.matches("\"score\": 0.").count(), 8);
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let folder = Folder::new();
    let help = folder.run("--help").stdout;
    let script = folder.run("completions bash").exits(0).stdout;
    let listing = help.split("Commands:").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands = Regex::new(r"(?m)^  (\w+)").unwrap();
    for command in commands
        .captures_iter(listing)
        .map(|found| found[1].to_owned())
        .filter(|name| name != "help")
    {
        let help = folder.run(&format!("{command} --help")).exits(0).stdout;
        assert!(help.contains(&format!("\n  chunkrelay {command} ")), "{command} has no example");
        assert!(script.contains(&command));
    }
    assert!(script.contains("--chunk-records"));
}

/// A fenced block of a page. A word after its language says what the tests do with it:
///
/// - `sh run` is run, and must succeed;
/// - `sh run-with-tools` likewise, but needs curl or openssl;
/// - `json output` is what the command before it prints.
struct Block {
    language: String,
    mark: String,
    text: String,
}

impl Block {
    fn commands(&self) -> Vec<String> {
        let text = self.text.replace("\\\n", "");
        let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        lines.map(String::from).collect()
    }
}

fn blocks_in(text: &str) -> Vec<Block> {
    static FENCED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?ms)^```(\w*) ?(\S*)\n(.*?)^```$").unwrap());
    let block = |found: Captures<'_>| {
        let (_, [language, mark, text]) = found.extract();
        assert!(["", "run", "run-with-tools", "output"].contains(&mark), "no such mark: {mark}");
        Block { language: language.into(), mark: mark.into(), text: text.into() }
    };
    FENCED.captures_iter(text).map(block).collect()
}

/// The text of the README and of each page of the manual.
fn pages() -> impl Iterator<Item = String> {
    let manual = files_in("docs").filter(|file| has_extension(file, "md"));
    manual.chain(["README.md".into()]).map(read)
}

fn blocks_of(language: &str) -> Vec<Block> {
    let all = pages().flat_map(|page| blocks_in(&page));
    let blocks: Vec<_> = all.filter(|block| block.language == language).collect();
    assert!(blocks.len() > 3);
    blocks
}

/// Someone who types in one page's commands, in a folder with the files that they name.
struct Reader {
    ports: Ports,
    /// As if each had a terminal of its own.
    servers: Vec<Running>,
    folder: Folder,
}

impl Reader {
    fn new() -> Self {
        let mut reader =
            Self { ports: Ports::default(), servers: Vec::new(), folder: Folder::new() };
        fs::create_dir(reader.folder.path("configs")).unwrap();
        for file in files_in("configs") {
            let name = format!("configs/{}", file.file_name().unwrap().display());
            reader.folder.write(&name, reader.ports.replace_in(&read(file)));
        }
        reader.run("cp configs/products.jsonl in.jsonl");
        // These tests do not need Python.
        reader
            .run(r"printf '#!/bin/sh\nexec cat\n' > configs/score.py && chmod +x configs/score.py");
        reader
    }

    /// Runs a section's blocks that have this mark. The servers that they start last until its end.
    fn follow(&mut self, section: &str, mark: &str) {
        let mut printed = None;
        for block in blocks_in(section) {
            if block.mark != "output" {
                printed = (block.mark == mark).then(|| self.type_in(&block));
            } else if let Some(printed) = printed.take() {
                assert_eq!(printed, block.text);
            }
        }
        for server in self.servers.drain(..) {
            server.signal(Signal::TERM);
            server.wait().exits(0);
        }
    }

    /// Returns what the last command printed.
    fn type_in(&mut self, block: &Block) -> String {
        let mut printed = String::new();
        let mut commands = block.commands().into_iter();
        while let Some(command) = commands.next() {
            match command.split(' ').collect::<Vec<_>>()[..] {
                ["chunkrelay", "serve" | "worker", ..] => {
                    let server = self.start(&format!("exec {command}"));
                    server.wait_for_log("listening");
                    self.servers.push(server);
                }
                // No fixed time is enough on a loaded machine, so the next command is repeated.
                ["sleep", ..] => {
                    let next = commands.next().unwrap();
                    wait_until(&next, || {
                        let ended = self.start(&next).wait();
                        printed = ended.stdout;
                        ended.code == Some(0)
                    });
                }
                _ => printed = self.run(&command),
            }
        }
        printed
    }

    fn run(&mut self, command: &str) -> String {
        let ended = self.start(command).wait();
        assert_eq!(ended.code, Some(0), "{command}: {}", ended.stderr);
        ended.stdout
    }

    fn start(&mut self, command: &str) -> Running {
        // The ports that are used by default must be replaced too.
        let listen = if command.contains("chunkrelay worker") { WORKER } else { HUB };
        let mut shell = self.folder.script(&self.ports.replace_in(command));
        shell.env("CHUNKRELAY_LISTEN", self.ports.replace_in(listen));
        shell.env("CHUNKRELAY_HUB", self.ports.replace_in(HUB));
        Running::start(shell.env("no_proxy", "127.0.0.1"))
    }
}

fn follow_the_manual(mark: &str) {
    let has_mark = |page: &String| blocks_in(page).iter().any(|block| block.mark == mark);
    let pages: Vec<_> = pages().filter(has_mark).collect();
    assert!(!pages.is_empty());
    thread::scope(|scope| {
        for page in &pages {
            scope.spawn(move || {
                let mut reader = Reader::new();
                for section in page.split("\n##") {
                    reader.follow(section, mark);
                }
            });
        }
    });
}

#[test]
fn the_commands_in_the_manual_work() {
    follow_the_manual("run");
}

#[test]
#[ignore = "needs curl and openssl"]
fn the_commands_in_the_manual_that_need_other_tools_work() {
    follow_the_manual("run-with-tools");
}

#[test]
fn every_command_in_the_manual_has_valid_flags() {
    for line in blocks_of("sh").iter().flat_map(Block::commands) {
        let Some(words) = line.strip_prefix("chunkrelay ").and_then(shlex::split) else { continue };
        let flags = words.iter().take_while(|word| !["|", ">", "&"].contains(&word.as_str()));
        let ended = Running::start(Folder::new().command("").args(flags).arg("--help")).wait();
        assert_eq!(ended.code, Some(0), "{line}: {}", ended.stderr);
    }
}

#[test]
fn all_settings_in_the_manual_load() {
    let hub_table =
        Regex::new(r"(?m)^\[+(hub|child|distribute|transform|consolidate|tracking)").unwrap();
    let blocks = blocks_of("toml").into_iter().map(|block| block.text);
    for block in blocks.filter(|block| !block.contains("[dependencies]")) {
        if hub_table.is_match(&block) {
            chunkrelay::HubSettings::from_toml(&block).map(drop).expect(&block);
        } else {
            Folder::with_input(&block).run(&format!("ping -c in --server {}", dead_url())).exits(1);
        }
    }
}
