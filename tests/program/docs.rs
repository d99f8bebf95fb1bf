//! The examples in `configs/` and in the docs work as written.

use std::path::Path;
use std::process::Command;

use crate::support::{Folder, HubProcess, Running, dead_url, wait_until};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

#[test]
fn the_demo_cleans_up_the_catalogue() {
    let folder = Folder::new();
    let ended = Running::start(folder.command("run -c configs/demo.toml").current_dir(ROOT))
        .wait()
        .exits(0);
    let first = r#"{"sku":"KT-1042","title":"Steel kettle 1.7 l","price":34.9,"in_stock":true,"tags":["kitchen","steel"]}"#;
    assert_eq!((ended.stdout.lines().next(), ended.stdout.lines().count()), (Some(first), 10));
}

/// So that an example pings nothing that happens to run on this machine.
fn with_no_server_listening(settings: &str) -> String {
    regex::Regex::new(r"http://127\.0\.0\.1:\d+").unwrap().replace_all(settings, dead_url()).into()
}

fn demo(settings: &str, documents: &str) -> HubProcess {
    let hub = HubProcess::start(
        &std::fs::read_to_string(Path::new(ROOT).join("configs").join(settings)).unwrap(),
    );
    hub.run(&format!("push '{ROOT}/configs/{documents}' --sync")).exits(0);
    hub
}

#[test]
fn the_hub_demo_shares_the_products_between_its_files() {
    let hub = demo("hub-demo.toml", "products.jsonl");
    let [east, west] =
        ["east", "west"].map(|name| hub.folder.json_lines(&format!("hub-demo/{name}.jsonl")).len());
    assert!(east + west == 8 && east > 0 && west > 0, "{east} and {west}");
}

#[test]
fn the_recipes_come_out_as_the_manual_shows_them() {
    let written = demo("hub-recipes.toml", "recipes.jsonl").folder.read("hub-demo/recipes.jsonl");
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/consolidation.md")).unwrap();
    assert!(written.lines().count() == 2 && page.contains(&written), "{written}");
}

#[test]
fn every_settings_file_loads() {
    let files = std::fs::read_dir(Path::new(ROOT).join("configs"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|ending| ending == "toml")).collect();
    assert!(files.len() >= 2);
    for file in files {
        if file.file_name().unwrap().to_string_lossy().starts_with("hub-") {
            HubProcess::start(&with_no_server_listening(&std::fs::read_to_string(file).unwrap()))
                .overview();
            continue;
        }
        let line = format!("run -c '{}' configs/catalogue.jsonl --dry-run", file.display());
        Running::start(Folder::new().command(&line).current_dir(ROOT)).wait().exits(0);
    }
}

#[test]
#[ignore = "needs python3"]
fn the_python_worker_in_the_docs_works() {
    let page = std::fs::read_to_string(Path::new(ROOT).join("docs/worker-protocol.md")).unwrap();
    let code = page.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let port = crate::storm::unused_port();
    let _worker = Running::start(
        Command::new("python3").args(["-c", &code.replace("7401", &port.to_string())]),
    );
    wait_until("it listens", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let ended = Folder::with_input("{\"title\":\"a\"}\n{\"id\":2}\n")
        .run(&format!("run in --server 127.0.0.1:{port}"));
    assert_eq!(ended.exits(3).stdout, "{\"title\": \"A\"}\n");
}

#[test]
fn every_command_has_an_example_and_is_completed() {
    let folder = Folder::new();
    let (help, script) =
        (folder.run("--help").stdout, folder.run("completions bash").exits(0).stdout);
    let listing = help.split("Commands:").nth(1).unwrap().split("\n\n").next().unwrap();
    let commands = regex::Regex::new(r"(?m)^  (\w+)").unwrap();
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

/// The blocks of one language in the README and the manual.
fn blocks_of(language: &str) -> Vec<String> {
    let pages =
        std::fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = pages
        .chain([Path::new(ROOT).join("README.md")])
        .filter(|page| page.extension().unwrap() == "md");
    let text: String = pages.map(|page| std::fs::read_to_string(page).unwrap()).collect();
    let opening = format!("```{language}\n");
    let blocks: Vec<_> =
        text.split(&opening).skip(1).map(|rest| rest.split("```").next().unwrap().into()).collect();
    assert!(blocks.len() > 3);
    blocks
}

#[test]
fn every_command_in_the_manual_has_valid_flags() {
    for line in blocks_of("sh").concat().replace("\\\n", "").lines() {
        let Some(words) = line.strip_prefix("chunkrelay ").and_then(shlex::split) else { continue };
        let flags = words.iter().take_while(|word| !["|", ">", "&"].contains(&word.as_str()));
        let ended = Running::start(Folder::new().command("").args(flags).arg("--help")).wait();
        assert_eq!(ended.code, Some(0), "{line}: {}", ended.stderr);
    }
}

#[test]
fn all_settings_in_the_manual_load() {
    let hub_table =
        regex::Regex::new(r"(?m)^\[+(hub|child|distribute|transform|consolidate|tracking)")
            .unwrap();
    for block in blocks_of("toml").into_iter().filter(|block| !block.contains("[dependencies]")) {
        if hub_table.is_match(&block) {
            chunkrelay::HubSettings::from_toml(&block).map(drop).expect(&block);
        } else {
            Folder::with_input(&block).run(&format!("ping -c in --server {}", dead_url())).exits(1);
        }
    }
}
