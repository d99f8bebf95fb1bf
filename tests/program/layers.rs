//! Imports run one way.

use std::path::Path;

/// A module may use only those in the layers after its own.
const LAYERS: [&[&str]; 12] = [
    &["lib", "main"],
    &["cli"],
    &["settings", "server", "relay"],
    &["batch", "hub", "worker"],
    &["consolidate", "serving", "tracking"],
    &["protocol"],
    &["jq"],
    &["records"],
    &["metrics", "sql", "tls", "toml"],
    &["units"],
    &["files", "machine", "variables"],
    &["damage"],
];

fn layer_of(module: &str) -> usize {
    let found = LAYERS.iter().position(|layer| layer.contains(&module));
    found.unwrap_or_else(|| panic!("`{module}` is in no layer; import by a module's own path"))
}

#[test]
fn no_module_uses_one_in_its_own_layer_or_above() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let import = regex::Regex::new(r"\bcrate::(?:\{([\w, ]*)\}|(\{|\w+))").unwrap();
    let mut imports = 0;
    for file in walkdir::WalkDir::new(&source).into_iter().map(|entry| entry.unwrap().into_path()) {
        if file.extension().is_none_or(|kind| kind != "rs") {
            continue;
        }
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap().to_string_lossy();
        let own = top.trim_end_matches(".rs");
        let text = std::fs::read_to_string(&file).unwrap();
        for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
            let lists =
                import.captures_iter(line).filter_map(|found| found.get(1).or(found.get(2)));
            for used in lists.flat_map(|list| list.as_str().split(", ")).filter(|&used| used != own)
            {
                assert!(layer_of(used) > layer_of(own), "{}: {line}", file.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}
