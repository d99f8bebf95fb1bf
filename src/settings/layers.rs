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

/// Ways to say who does the work, and what is read. Choosing one hides its rivals in lower layers.
const RIVALS: [&[&[&str]]; 2] =
    [&[&["servers"], &["jq"], &["exec", "persistent", "ok_exit"]], &[&["inputs"], &["replay"]]];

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
    let in_environment = environment.get("config").and_then(|setting| setting.values.first());
    let file = flags
        .try_get_one::<PathBuf>("config")
        .ok()
        .flatten()
        .cloned()
        .or_else(|| in_environment.map(PathBuf::from));
    let mut settings = file.map_or(Ok(Layer::new()), |path| from_file(&program, name, &path))?;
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

fn hide_rivals(lower: &mut Layer, is_set_above: impl Fn(&str) -> bool) {
    for ways in RIVALS.iter().filter(|ways| ways.iter().any(|ids| is_set_above(ids[0]))) {
        for ids in *ways {
            // A command that is replaced takes its own options with it.
            if !is_set_above(ids[0]) || lower.contains_key(ids[0]) {
                lower.retain(|id, _| !ids.contains(&id.as_str()));
            }
        }
    }
}

fn from_file(program: &Command, command: &str, path: &Path) -> Result<Layer, String> {
    let name = path.display();
    let (tables, table): (Table, Table) = toml::read(path)?
        .into_iter()
        .partition(|(key, value)| TABLES.contains(&key.as_str()) && toml::is_table(value));
    let setting = |(key, value): (String, Value)| {
        let place = format!("`{key}` in {name}");
        if toml::is_table(&value) {
            return Err(format!(
                "[{key}] in {name} is not one of a hub's tables, which are {}",
                TABLES.join(", ")
            ));
        }
        let flag = find_flag(program, &key, &place)?;
        let values =
            words(value).ok_or_else(|| format!("{place} must be a value or a list of them"))?;
        checked(flag, Setting { place, values })
    };
    let mut layer = Layer::new();
    table.into_iter().try_for_each(|entry| add(&mut layer, setting(entry)?))?;
    let shared = flags_in_tables(program, command, tables);
    layer.extend(shared.into_iter().map(setting).collect::<Result<Layer, _>>()?);
    Ok(layer)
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
        let address = keys.remove("listen").map(|address| format!("{scheme}://{address}"));
        let address = address.map(|address| address.replace("0.0.0.0", "127.0.0.1"));
        keys.extend(address.map(|address| ("hub".into(), address.into())));
    } else if !has_flag("data_dir") {
        keys = keys_of("tracking");
        let backend = keys.remove("backend");
        keys.extend(backend.map(|backend| ("track".into(), backend)));
    }
    keys
}

fn add(layer: &mut Layer, (id, setting): (String, Setting)) -> Result<(), String> {
    let place = setting.place.clone();
    layer.insert(id, setting).map_or(Ok(()), |other| {
        Err(format!("{place} and {} are the same setting; keep one", other.place))
    })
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
    let (mut layer, mut numbered) = (Layer::new(), BTreeMap::new());
    for (key, value) in variables.map_err(|error| error.to_string())? {
        let (place, text) = (format!("{PREFIX}{}", key.to_uppercase()), value.to_string());
        let number = key
            .strip_prefix("server")
            .and_then(|rest| rest.trim_start_matches('_').parse::<u64>().ok());
        if is_from_kubernetes(&key) {
            continue;
        }
        let flag = find_flag(program, if number.is_some() { "servers" } else { &key }, &place)?;
        let values = match flag.get_action() {
            _ if flag.get_id() == "servers" && number.is_none() => text
                .split([',', ' ', '\n'])
                .filter(|url| !url.is_empty())
                .map(String::from)
                .collect(),
            ArgAction::Append => text.lines().map(String::from).collect(),
            _ => vec![text],
        };
        let (id, setting) = checked(flag, Setting { place, values })?;
        match number {
            Some(number) => numbered.entry(number).or_insert_with(Vec::new).extend(setting.values),
            None => add(&mut layer, (id, setting))?,
        }
    }
    if !numbered.is_empty() {
        let setting = Setting {
            place: format!("{PREFIX}SERVER_1"),
            values: numbered.into_values().flatten().collect(),
        };
        add(&mut layer, ("servers".into(), setting))?;
    }
    Ok(layer)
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
            .max_by(|a, b| closeness(a).total_cmp(&closeness(b)));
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
        alone.try_get_matches_from(["", &format!("--value={value}")]).map_err(|error| {
            let error = error.to_string();
            let why = error.split("\n\n").next().unwrap_or_default();
            let why = why.split_once(">'").or(why.split_once("...'")).map_or(why, |(_, why)| why);
            format!("{place} is not valid: {}", why.trim_matches([':', ' ', '\n', '[', ']']))
        })?;
    }
    Ok((flag.get_id().to_string(), setting))
}
