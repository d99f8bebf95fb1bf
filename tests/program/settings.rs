//! Flags, variables and the file.

use crate::support::{Ended, Folder, Mock, Running, dead_url};

fn run(file: &str, variables: &[(&str, &str)], line: &str) -> Ended {
    let folder = Folder::with_input("1\n");
    folder.write("settings.toml", file);
    Running::start(folder.command(line).envs(variables.iter().copied())).wait()
}

#[test]
fn flags_outrank_variables_which_outrank_the_file() {
    let file =
        "\u{feff}inputs = [\"in\"]\r\njq = '\"file\"'\r\nchunk-records = 5\r\nquiet = true\r\n";
    let variable = [("CHUNKRELAY_JQ", "\"variable\""), ("CHUNKRELAY_QUIET", "no")];
    let from_file = run(file, &[("CHUNKRELAY_CONFIG", "settings.toml")], "run").exits(0);
    assert_eq!((from_file.stdout.as_str(), from_file.stderr.as_str()), ("\"file\"\n", ""));
    assert_eq!(
        run(file, &variable, "run -c settings.toml").says("finished").stdout,
        "\"variable\"\n"
    );
    assert_eq!(run(file, &variable, "run -c settings.toml --jq 3").stdout, "3\n");
}

#[test]
fn choosing_who_works_hides_the_other_ways_in_lower_layers() {
    let servers = [("CHUNKRELAY_SERVER_1", &*dead_url())];
    assert_eq!(
        run("exec = 'false'\nok_exit = [1]", &servers, "run in -c settings.toml --jq 2")
            .exits(0)
            .stdout,
        "2\n"
    );
}

#[test]
fn a_new_command_does_not_inherit_the_options_of_the_one_in_the_file() {
    let line = "run in -c settings.toml --exec 'grep 2' --ok-exit 1";
    assert_eq!(run("exec = 'cat'\npersistent = true", &[], line).exits(0).stdout, "");
}

#[test]
fn numbered_variables_list_servers_in_numeric_order() {
    let live = Mock::echo();
    let names: Vec<_> = (1..=12)
        .map(|number| (format!("CHUNKRELAY_SERVER_{number}"), format!("{}/{number}", live.url)))
        .collect();
    let variables: Vec<_> = names.iter().map(|(name, url)| (name.as_str(), url.as_str())).collect();
    let table = run("", &variables, "ping").exits(0).stdout;
    let urls: Vec<_> = table.lines().map(|row| row.split_whitespace().nth(1).unwrap()).collect();
    assert_eq!(urls, names.iter().map(|(_, url)| url).collect::<Vec<_>>());
}

#[test]
fn a_mistake_is_named_with_its_place() {
    let line = "run in --jq . -c settings.toml";
    run("chunk_record = 5", &[], line)
        .exits(2)
        .says("`chunk_record` in settings.toml")
        .says("`chunk_records`");
    run("timeout = 'soon'", &[], line).exits(2).says("`timeout` in settings.toml").says("10m");
    run("server = 'a'\nservers = ['b']", &[], line).exits(2).says("same setting");
    run("workers = [1, 2]", &[], line).exits(2).says("one value");
    run("\njq = ", &[], line).exits(2).says("line 2");
    run("", &[("CHUNKRELAY_TIMEOT", "1s")], line)
        .exits(2)
        .says("CHUNKRELAY_TIMEOT")
        .says("`timeout`");
    run("", &[("CHUNKRELAY_CONCURRENCY", "many")], line).exits(2).says("CHUNKRELAY_CONCURRENCY");
    run("", &[("CHUNKRELAY_SERVICE_HOST", "set by Kubernetes")], line).exits(0);
}

#[test]
fn a_mistake_near_a_secret_does_not_print_it() {
    for (file, flags) in [
        ("token = \"hunter2", ""),
        ("servers = ['http://a:hunter2@']", ""),
        ("", "--header hunter2"),
    ] {
        let ended = run(file, &[], &format!("run in -c settings.toml {flags}")).exits(2);
        assert!(!ended.stderr.contains("hunter2"), "{}", ended.stderr);
    }
}
