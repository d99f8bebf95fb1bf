//! Input without end is refused, in bounded memory. Every wait here also has a deadline.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use crate::support::{Folder, HubProcess, WorkerProcess, records, request};

const HUB: &str = "child = [{ name = 'a', kind = 'file', path = 'a.jsonl' }]";

/// 100 GB with no line break, once it is unpacked.
fn bomb() -> Vec<u8> {
    zstd::encode_all(&vec![b'a'; 10 << 20][..], 1).unwrap().repeat(10_000)
}

/// The same in gzip, which packs it less.
fn gzip_bomb() -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packer.write_all(&vec![b'a'; 1 << 20]).unwrap();
    packer.finish().unwrap().repeat(4000)
}

fn connect(url: &str, head: &str) -> TcpStream {
    let mut stream = TcpStream::connect(url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(80))).unwrap();
    stream.write_all(head.as_bytes()).unwrap();
    stream
}

fn status_line(stream: &TcpStream) -> String {
    BufReader::new(stream).lines().next().unwrap().unwrap()
}

#[test]
#[ignore = "takes a gigabyte of memory"]
fn an_endless_line_is_refused_in_any_format_and_however_it_is_packed() {
    let folder = Folder::new();
    folder.write("zstd", bomb());
    folder.write("gzip", gzip_bomb());
    folder.write("open", [zstd::encode_all(&b"[{\"a\":\""[..], 1).unwrap(), bomb()].concat());
    for input in
        ["/dev/zero --format lines", "gzip", "zstd", "zstd --format csv", "open --format json"]
    {
        let ended = folder.start(&format!("run {input} --exec cat")).wait_within(1200);
        ended.exits(1).says("longer than the limit of 256 MiB");
    }
}

#[test]
#[ignore = "takes a gigabyte of memory"]
fn a_hub_refuses_a_bomb_and_carries_on() {
    let hub = HubProcess::start(HUB);
    let reply =
        request(&hub.url, "POST /v1/jobs", &["content-encoding: gzip"], gzip_bomb()).unwrap();
    assert!((400..500).contains(&reply.status) && reply.text.contains("limit"), "{reply:?}");
    hub.process.assert_memory_under(1200);
    hub.settle([serde_json::json!({"id": 1})], "finished");
}

#[test]
#[ignore = "takes a gigabyte of memory"]
fn an_endless_reply_is_a_failure_of_its_server() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let mut head = [0; 4096];
            let is_chunk = stream.read(&mut head).is_ok() && head.starts_with(b"POST");
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
            let filler = vec![b'1'; 1 << 20];
            while is_chunk && stream.write_all(&filler).is_ok() {}
        }
    });
    let folder = Folder::with_input(records(1));
    let run = folder.start(&format!("run in --server {address}"));
    crate::support::wait_until("it is refused", || {
        run.assert_memory_under(1500);
        run.stderr().contains("the reply is over the limit of 512 MiB")
    });
}

#[test]
#[ignore = "takes a gigabyte of memory"]
fn a_worker_refuses_an_endless_chunk() {
    let worker = WorkerProcess::start(&Folder::new(), "--jq .");
    let head = "POST /process HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99999999999\r\n\r\n";
    let stream = connect(&worker.url, head);
    let mut sender = stream.try_clone().unwrap();
    let filler = vec![b'1'; 1 << 20];
    thread::spawn(move || (0..600).all(|_| sender.write_all(&filler).is_ok()));
    assert!(status_line(&stream).contains("413"));
    worker.process.assert_memory_under(1500);
}

#[test]
fn deep_nesting_is_refused_by_whatever_has_to_look_inside() {
    let deep = format!("{{\"id\":1,\"a\":{}{}}}\n", "[".repeat(200_000), "]".repeat(200_000));
    let folder = Folder::with_input(records(2) + &deep);
    let run = |flags| folder.start(&format!("run in {flags}")).wait_within(300);
    assert_eq!(run("--jq .").exits(3).says("nest").stdout, records(2));
    for flags in ["--exec cat -o out.parquet", "--exec cat -o out.csv", "--exec cat --format json"]
    {
        assert!(run(flags).code.is_some(), "{flags} crashed it");
    }
    let consolidating = "[consolidate.types.x]\naggregate = '.'\nforward = ['a']";
    for settings in [HUB.to_owned(), format!("{HUB}\n{consolidating}")] {
        let hub = HubProcess::start(&settings);
        hub.call("POST /v1/jobs", deep.replace("\"id\":1", "\"id\":1,\"_type\":\"x\""));
        hub.sync();
        hub.process.assert_memory_under(300);
    }
}

#[test]
#[ignore = "waits half a minute"]
fn a_client_that_stalls_holds_up_nobody_and_is_dropped() {
    let worker = WorkerProcess::start(&Folder::new(), "--jq .");
    let hub = HubProcess::start(HUB);
    let stall = |(url, path): (&String, &str)| {
        let head =
            format!("POST {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{{");
        let stalled = [connect(url, &head), connect(url, &head[..20])];
        assert!(request(url, &format!("POST {path}"), &[], records(1)).unwrap().status < 300);
        stalled
    };
    for stream in
        [(&worker.url, "/process"), (&hub.url, "/v1/jobs")].map(stall).into_iter().flatten()
    {
        assert!(status_line(&stream).starts_with("HTTP/1.1 40"));
    }
}
