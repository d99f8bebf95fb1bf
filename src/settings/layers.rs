//! Reads the settings file and the environment, and makes them the defaults of the flags.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command};
use config::{Environment, Source, Value, ValueKind};

use crate::hub::TABLES;
use crate::toml::{self, Table};
use crate::variables::PREFIX;

/// One way to say something: a flag, and the flags that only go with it.
struct Way {
    flag: &'static str,
    options: &'static [&'static str],
}

/// Who does the work, and what is read. Choosing one way hides its rivals in lower layers.
const RIVALS: [&[Way]; 2] = [
    &[
        Way { flag: "servers", options: &[] },
        Way { flag: "jq", options: &[] },
        Way { flag: "exec", options: &["persistent", "ok_exit"] },
    ],
    &[Way { flag: "inputs", options: &[] }, Way { flag: "replay", options: &[] }],
];

const HUB_FLAGS: [&str; 6] = ["listen", "token", "no_auth", "tls_cert", "tls_key", "ca_cert"];

struct Setting {
    /// Where the user wrote it, for errors.
    place: String,
    values: Vec<String>,
}

/// Settings by the id of their flag.
type Layer = BTreeMap<String, Setting>;

/// `program`, with the defaults of the subcommand in `given` taken from the layers below the flags.
pub fn with_defaults(program: Command, given: &ArgMatches) -> Result<Command, String> {
    let Some((name, flags)) = given.subcommand() else { return Ok(program) };
    let environment = from_environment(&program)?;
    let mut settings = match settings_file(flags, &environment) {
        Some(path) => from_file(&program, name, &path)?,
        None => Layer::new(),
    };
    hide_rivals(&mut settings, |id| environment.contains_key(id));
    settings.extend(environment);
    let is_given = |id: &str| {
        flags.try_contains_id(id).is_ok()
            && flags.value_source(id) == Some(ValueSource::CommandLine)
    };
    hide_rivals(&mut settings, is_given);
    Ok(program.mut_subcommand(name, |command| {
        command.mut_args(|flag| match settings.remove(flag.get_id().as_str()) {
            Some(setting) => flag.default_values(setting.values.into_iter().map(OsString::from)),
            None => flag,
        })
    }))
}

fn settings_file(flags: &ArgMatches, environment: &Layer) -> Option<PathBuf> {
    if let Ok(Some(path)) = flags.try_get_one::<PathBuf>("config") {
        return Some(path.clone());
    }
    environment.get("config")?.values.first().map(PathBuf::from)
}

fn hide_rivals(lower: &mut Layer, is_set_above: impl Fn(&str) -> bool) {
    for ways in RIVALS.into_iter().filter(|ways| ways.iter().any(|way| is_set_above(way.flag))) {
        for way in ways {
            // A command that is replaced takes its own options with it.
            if !is_set_above(way.flag) || lower.contains_key(way.flag) {
                lower.retain(|id, _| id != way.flag && !way.options.contains(&id.as_str()));
            }
        }
    }
}

fn from_file(program: &Command, command: &str, path: &Path) -> Result<Layer, String> {
    let (tables, top_level): (Table, Table) = toml::read(path)?
        .into_iter()
        .partition(|(key, value)| TABLES.contains(&key.as_str()) && toml::is_table(value));
    let mut layer = Layer::new();
    for (key, value) in top_level {
        let (id, setting) = setting_in_file(program, path, &key, value)?;
        add(&mut layer, id, setting)?;
    }
    for (key, value) in flags_in_tables(program, command, tables) {
        let (id, setting) = setting_in_file(program, path, &key, value)?;
        layer.insert(id, setting);
    }
    Ok(layer)
}

fn setting_in_file(
    program: &Command,
    path: &Path,
    key: &str,
    value: Value,
) -> Result<(String, Setting), String> {
    let name = path.display();
    if toml::is_table(&value) {
        let tables = TABLES.join(", ");
        return Err(format!("[{key}] in {name} is not one of a hub's tables, which are {tables}"));
    }
    let place = format!("`{key}` in {name}");
    let flag = find_flag(program, key, &place)?;
    let values =
        words(value).ok_or_else(|| format!("{place} must be a value or a list of them"))?;
    checked(flag, Setting { place, values })
}

/// Some keys of `[hub]` are flags of the commands that run a hub or talk to it, and those of
/// `[tracking]` are flags of every command but `serve` that has `--track`.
fn flags_in_tables(program: &Command, command: &str, mut tables: Table) -> Table {
    let mut keys_of =
        |name| tables.remove(name).and_then(|table| table.into_table().ok()).unwrap_or_default();
    let has_flag = |id| {
        program
            .find_subcommand(command)
            .is_some_and(|command| command.get_arguments().any(|flag| flag.get_id() == id))
    };
    let mut keys = keys_of("hub");
    keys.retain(|key, _| HUB_FLAGS.contains(&key.as_str()));
    if has_flag("hub") {
        let scheme = if keys.contains_key("tls_cert") { "https" } else { "http" };
        if let Some(listen) = keys.remove("listen") {
            keys.insert(
                "hub".into(),
                format!("{scheme}://{}", reachable(&listen.to_string())).into(),
            );
        }
    } else if !has_flag("data_dir") {
        keys = keys_of("tracking");
        if let Some(backend) = keys.remove("backend") {
            keys.insert("track".into(), backend);
        }
    }
    keys
}

/// Where a client on the same machine finds a server that listens at `address`.
fn reachable(address: &str) -> String {
    address
        .strip_prefix("0.0.0.0:")
        .map_or_else(|| address.into(), |port| format!("127.0.0.1:{port}"))
}

fn add(layer: &mut Layer, id: String, setting: Setting) -> Result<(), String> {
    if let Some(other) = layer.get(&id) {
        return Err(format!(
            "{} and {} are the same setting; keep one",
            setting.place, other.place
        ));
    }
    layer.insert(id, setting);
    Ok(())
}

fn words(value: Value) -> Option<Vec<String>> {
    match value.kind {
        ValueKind::Array(items) => items.into_iter().map(|item| item.into_string().ok()).collect(),
        _ => Some(vec![value.into_string().ok()?]),
    }
}

fn from_environment(program: &Command) -> Result<Layer, String> {
    let variables =
        Environment::with_prefix(PREFIX.trim_end_matches('_')).ignore_empty(true).collect();
    let mut layer = Layer::new();
    let mut numbered = BTreeMap::<u64, Vec<String>>::new();
    for (key, value) in variables.map_err(|error| error.to_string())? {
        if is_from_kubernetes(&key) {
            continue;
        }
        let place = format!("{PREFIX}{}", key.to_uppercase());
        let text = value.to_string();
        if let Some(number) = server_number(&key) {
            let flag = find_flag(program, "servers", &place)?;
            let values = text.lines().map(String::from).collect();
            let (_, setting) = checked(flag, Setting { place, values })?;
            numbered.entry(number).or_default().extend(setting.values);
        } else {
            let flag = find_flag(program, &key, &place)?;
            let (id, setting) = checked(flag, Setting { place, values: values_in(text, flag) })?;
            add(&mut layer, id, setting)?;
        }
    }
    if !numbered.is_empty() {
        let setting = Setting {
            place: format!("{PREFIX}SERVER_1"),
            values: numbered.into_values().flatten().collect(),
        };
        add(&mut layer, "servers".into(), setting)?;
    }
    Ok(layer)
}

fn server_number(key: &str) -> Option<u64> {
    key.strip_prefix("server")?.trim_start_matches('_').parse().ok()
}

/// A variable for a flag that can be repeated has a line for each value. URLs may share a line.
fn values_in(text: String, flag: &Arg) -> Vec<String> {
    if flag.get_id() == "servers" {
        text.split([',', ' ', '\n']).filter(|url| !url.is_empty()).map(String::from).collect()
    } else if matches!(flag.get_action(), ArgAction::Append) {
        text.lines().map(String::from).collect()
    } else {
        vec![text]
    }
}

/// A Service whose name starts with ours puts variables such as `CHUNKRELAY_PORT` in every pod.
fn is_from_kubernetes(key: &str) -> bool {
    key.split('_').any(|word| matches!(word, "port" | "service"))
}

/// One file or environment may serve several commands, so any command's flag is a known key.
fn find_flag<'a>(program: &'a Command, key: &str, place: &str) -> Result<&'a Arg, String> {
    let flags = || {
        program.get_subcommands().flat_map(Command::get_arguments).filter(|flag| {
            !flag.is_hide_set() && (!flag.is_positional() || flag.get_id() == "inputs")
        })
    };
    let dashed = key.replace('_', "-");
    let is_named = |flag: &&Arg| flag.get_id() == key || flag.get_long() == Some(&dashed);
    flags().find(is_named).ok_or_else(|| {
        let closeness = |flag: &Arg| strsim::jaro(key, flag.get_id().as_str());
        let closest = flags()
            .filter(|flag| closeness(flag) > 0.75)
            .max_by(|one, other| closeness(one).total_cmp(&closeness(other)));
        match closest {
            Some(flag) => format!("{place} is not a setting; did you mean `{}`?", flag.get_id()),
            None => format!("{place} is not a setting; they are named as the flags in --help are"),
        }
    })
}

/// Tries the values on their flag now, while it is known where they came from.
fn checked(flag: &Arg, mut setting: Setting) -> Result<(String, Setting), String> {
    let Setting { place, values } = &mut setting;
    if !matches!(flag.get_action(), ArgAction::Append) && values.len() != 1 {
        return Err(format!("{place} takes one value, not a list"));
    }
    for value in values {
        if matches!(flag.get_action(), ArgAction::SetTrue) {
            let truth = Value::from(value.as_str()).into_bool();
            *value = truth.map_err(|_| format!("{place} must be true or false"))?.to_string();
            continue;
        }
        let alone = Command::new("").arg(flag.clone().long("value").short(None).index(None));
        if let Err(error) = alone.try_get_matches_from(["", &format!("--value={value}")]) {
            return Err(format!("{place} is not valid: {}", reason_in(&error.to_string())));
        }
    }
    Ok((flag.get_id().to_string(), setting))
}

/// What an error of clap says after `invalid value 'x' for '--value <NAME>'`, and before its usage.
fn reason_in(error: &str) -> &str {
    let paragraph = error.split("\n\n").next().unwrap_or_default();
    let after_the_flag = paragraph.split_once(">'").or(paragraph.split_once("...'"));
    let reason = after_the_flag.map_or(paragraph, |(_, reason)| reason);
    reason.trim_matches([':', ' ', '\n', '[', ']'])
}

#[test]
fn only_the_address_of_every_interface_becomes_loopback() {
    assert_eq!(reachable("0.0.0.0:7400"), "127.0.0.1:7400");
    assert_eq!(reachable("10.0.0.0:7400"), "10.0.0.0:7400");
}
