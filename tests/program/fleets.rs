//! Servers that are found by name, and that leave.

use std::sync::Arc;
use std::thread;

use rustix::process::Signal;

use crate::support::{Folder, Mock, WorkerProcess, records, request, wait_until};

#[test]
fn a_name_gives_its_servers_and_they_are_still_called_by_that_name() {
    let folder = Folder::with_input(records(3));
    let server = Mock::echo();
    let named = server.url.replace("127.0.0.1", "localhost");
    let ended = folder.run(&format!("run in --server dns+{named} --report report")).exits(0);
    assert_eq!(ended.stdout, records(3));
    assert_eq!(folder.json("report")["servers"][0]["url"], server.url);
    assert!(server.seen()[0].headers["host"].starts_with("localhost:"));
    let first = folder.run(&format!("ping --first --server dns+{named}")).exits(0);
    assert_eq!(first.stdout.trim(), server.url);
}

#[test]
fn a_hubs_child_cannot_be_a_changing_fleet() {
    let folder = Folder::new();
    folder.write("hub.toml", "[[child]]\nname = 'a'\nservers = ['dns+http://localhost:1']");
    folder.run("serve -c hub.toml --listen 127.0.0.1:0").exits(2).says("leave out `dns+`");
}

#[test]
fn a_worker_told_to_stop_fails_its_ping_and_then_delivers_the_chunk_that_it_has() {
    let folder = Folder::new();
    let filter = "--exec 'touch begun; until [ -e go ]; do sleep 0.01; done; cat'";
    let worker = WorkerProcess::start(&folder, filter);
    // More than a socket's buffers hold.
    let chunk = Arc::new(format!("\"{}\"\n", "x".repeat(30 << 20)));
    let url = worker.url.clone();
    let sent = chunk.clone();
    let client = thread::spawn(move || request(&url, "POST /process", &[], &*sent).unwrap());
    wait_until("the chunk has begun", || folder.has("begun"));

    worker.process.signal(Signal::TERM);
    let status = |line| request(&worker.url, line, &[], "").unwrap().status;
    wait_until("the ping fails", || status("GET /ping") == 503);
    assert_eq!(status("POST /process"), 503);
    folder.write("go", "");
    assert!(client.join().unwrap().text == *chunk);
    worker.process.wait().exits(0);
}
