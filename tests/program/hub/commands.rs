//! `serve`, `push`, `status`, `cancel` and `retry`, and the hub as a library.

use chunkrelay::{Hub, HubError, HubServer, HubSettings, JobStatus, PushOptions};
use rustix::process::Signal;
use serde_json::json;

use super::numbered;
use crate::support::{
    Answer, Dial, Folder, HubProcess, MapChild, Running, child, dead_url, lines, sleep_ms,
    wait_until,
};

#[test]
fn push_reads_what_run_reads_and_names_a_bad_line_in_its_own_file() {
    let child = MapChild::new();
    let hub = HubProcess::start(&child.table("a"));
    hub.folder.write("one.csv", "\u{feff}id;name;_op\r\n1;\"two\r\nlines\";\r\n2;;delete\r\n");
    hub.folder.write("two.json", "[\n {\"id\": 3}\n]");
    hub.folder.write("bad.jsonl", "{\"id\": 4}\n\n{\"name\": \"none\"}\n");
    hub.folder.write("torn.csv", "id,name\n5,a\n6,b,c\n");
    hub.run("push one.csv bad.jsonl").exits(2).says("line 3 of bad.jsonl: it has no `id`");
    hub.run("push one.csv torn.csv").exits(2).says("line 3 of torn.csv");
    let job: serde_json::Value = serde_json::from_str(
        &hub.run("push one.csv two.json --batch b --sync --json").exits(0).stdout,
    )
    .unwrap();
    assert_eq!(
        (&job["status"], &job["batch"], &job["documents"]),
        (&json!("finished"), &json!("b"), &json!(3))
    );
    assert_eq!(child.shelf.references(), ["1", "3"]);
    let id = hub.run("push two.json").exits(0).stdout;
    hub.ends(id.trim(), "finished");
}

#[test]
fn the_exit_code_of_a_push_tells_what_became_of_it() {
    let status = Dial::new(422);
    let own = status.clone();
    let child = MapChild::refusing(move |request| {
        (own.get() != 200 && request.body.contains("odd"))
            .then(|| Answer::new(own.get(), "no \u{1b}[2J way"))
    });
    let mut hub = HubProcess::start(&child.table("shop"));
    hub.folder.write("in", lines([json!({"id": "even"}), json!({"id": "odd\u{1b}[2J"})]));
    let shown = hub.run("push in --sync").exits(3).stdout;
    assert!(
        shown.contains("is failed: 2 documents, 1 reject")
            && shown.contains("odd\\u{1b}[2J  shop")
            && !shown.contains('\u{1b}'),
        "{shown}"
    );
    assert_eq!(hub.run("status 1 --list-rejects").exits(0).stdout.lines().count(), 1);
    status.set(200);
    assert!(hub.run("retry 1 --sync").exits(0).stdout.contains("1 operation sent again"));

    status.set(503);
    let waiting = hub.folder.start(&format!("push in --sync --hub {}", hub.url));
    waiting.wait_for_log("waiting for shop");
    hub.restart();
    let table = hub.run("status").exits(0).stdout;
    assert!(
        table.contains("mirror mode") && table.contains("to_be_sent") && table.contains("shop"),
        "{table}"
    );
    assert!(hub.run("cancel 3").exits(0).stdout.contains("is cancelled"));
    waiting.wait().exits(1).says("it is cancelled");
    hub.run("status 99").exits(2).says("there is no job 99");
    hub.kill();
    hub.run("push in").exits(1).says("no hub answers");
}

#[test]
fn a_stopping_hub_hears_its_children_out_and_sends_nothing_twice() {
    let child = MapChild::refusing(|_| {
        sleep_ms(400);
        None
    });
    let mut hub = HubProcess::start(&child.table("a"));
    let id = hub.push(numbered([1]));
    wait_until("it is on its way", || !child.mock.seen().is_empty());
    hub.process.signal(Signal::TERM);
    assert_eq!(hub.process.child.wait().unwrap().code(), Some(0));
    hub.restart();
    assert_eq!((hub.statuses(&id).as_str(), child.mock.seen().len()), ("finished finished", 1));
}

#[test]
fn wrong_settings_are_named_before_anything_is_stored() {
    let one = child("a", "http://127.0.0.1:9");
    let mistakes = [
        (String::new(), "needs a child"),
        (format!("{one}{one}"), "two children are named `a`"),
        (format!("[hub]\npoling = false\n{one}"), "poling"),
        (format!("[hubb]\nx = 1\n{one}"), "[hubb]"),
        (format!("[hub]\nhistory = 'long'\n{one}"), "write a time"),
        (format!("[hub]\nlisten = '0.0.0.0:7400'\n{one}"), "CHUNKRELAY_TOKEN"),
        (format!("[distribute]\nmode = 'hashed'\n{one}"), "hashed"),
        (format!("[distribute]\nmode = 'value'\nfields = ['f']\n{one}"), "needs `values`"),
        (format!("[distribute]\nfields = ['f']\n{one}"), "`fields` goes with"),
        (format!("{one}kind = 'meilisearch'"), "needs an `index`"),
        (format!("{one}kind = 'opensearch'\nindex = 'A/b'"), "name of an OpenSearch index"),
        (format!("{one}token_env = 'NO_SUCH_VARIABLE'"), "NO_SUCH_VARIABLE"),
        ("[[child]]\nname = 'a'".into(), "needs `servers`"),
        ("[[child]]\nname = 'a'\nservers = 'http://user:secret@host'".into(), "must be a list"),
        ("[[child]]\nname = 'a'\nservers = ['ftp://user:secret@host']".into(), "only http"),
        ("[child]\nname = 'a'".into(), "double"),
    ];
    for (settings, words) in mistakes {
        let folder = Folder::with_input(settings);
        let mut command = folder.command("serve -c in");
        if !words.contains("TOKEN") {
            command.args(["--listen", "127.0.0.1:0"]);
        }
        let ended = Running::start(&mut command).wait().exits(2).says(words);
        assert!(!ended.stderr.contains("secret") && folder.names() == ["in"], "{}", ended.stderr);
    }
}

#[tokio::test]
async fn the_library_serves_stops_and_carries_on() {
    let folder = Folder::with_input("{\"id\": 2}");
    let url = dead_url();
    let settings = HubSettings::from_toml(&child("a", &url)).unwrap().data_dir(folder.path("data"));
    let hub = Hub::open(&settings).unwrap();
    assert!(matches!(
        hub.push(&b"{\"id\": 1}\n{}"[..], PushOptions::default()),
        Err(HubError::Malformed { line: 2, .. })
    ));
    let job = hub.push(&b"{\"id\": 1}"[..], PushOptions::default()).unwrap();
    let server = HubServer::builder().serve(hub.clone()).unwrap();
    folder.run(&format!("push in --hub {}", server.url())).exits(0);
    assert!(matches!(Hub::open(&settings), Err(HubError::Settings(_))));
    let waiting = hub.clone();
    let id = job.id.clone();
    let waiter = std::thread::spawn(move || waiting.wait(&id));
    hub.shut_down();
    assert!(matches!(waiter.join().unwrap(), Err(HubError::Stopped)));

    let child = MapChild::at(&url, |_| None);
    let hub = Hub::open(&settings).unwrap();
    hub.wait(&hub.sync(PushOptions::default()).unwrap().id).unwrap();
    assert_eq!(hub.wait(&job.id).unwrap().status, JobStatus::Finished);
    assert_eq!(child.shelf.references(), ["1", "2"]);
}
