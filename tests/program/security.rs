//! TLS, and files that only their owner should read.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use chunkrelay::{Relay, Worker};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::support::{Answer, Folder, Mock, WorkerProcess, records, wait_until};

/// With `ca.pem`, and the `cert.pem` and `key.pem` that it has issued for `localhost`.
fn with_certificates() -> Folder {
    let folder = Folder::with_input(records(3));
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
    let mut server = CertificateParams::new(["localhost".into()]).unwrap();
    let key = KeyPair::generate().unwrap();
    server.distinguished_name.push(rcgen::DnType::CommonName, "server");
    folder.write("ca.pem", authority.pem());
    folder.write("cert.pem", server.signed_by(&key, &authority).unwrap().pem());
    folder.write("key.pem", key.serialize_pem());
    folder.write("other.pem", KeyPair::generate().unwrap().serialize_pem());
    folder
}

fn secure(url: &str) -> String {
    url.replace("http:", "https:").replace("127.0.0.1", "localhost")
}

#[test]
fn a_run_trusts_a_worker_only_under_its_own_name_and_with_its_authority() {
    let folder = with_certificates();
    let worker = WorkerProcess::start(&folder, "--jq . --tls-cert cert.pem --tls-key key.pem");
    let url = secure(&worker.url);
    for scheme in ["", "dns+"] {
        let ended = folder.run(&format!("run in --ca-cert ca.pem --server {scheme}{url}"));
        assert_eq!(ended.exits(0).stdout, records(3));
    }
    let ping = |flags: String| folder.run(&format!("ping --first {flags}")).exits(1);
    ping(format!("--server {url}")).says("TLS failed").says("--ca-cert");
    ping(format!("--ca-cert ca.pem --server {}", url.replace("localhost", "127.0.0.1")))
        .says("not valid for name");
    ping(format!("--server {}", worker.url));
}

#[test]
fn a_hub_is_called_and_calls_its_transform_over_tls() {
    let folder = with_certificates();
    let worker =
        WorkerProcess::start(&folder, "--jq '.seen = true' --tls-cert cert.pem --tls-key key.pem");
    let port = crate::storm::unused_port();
    folder.write("hub.toml", format!(
        "[hub]\nlisten = '127.0.0.1:{port}'\ntls_cert = 'cert.pem'\ntls_key = 'key.pem'\nca_cert = 'ca.pem'\n\
         [transform]\nservers = ['dns+{}']\n[[child]]\nname = 'a'\nkind = 'file'\npath = 'a.jsonl'",
        secure(&worker.url)
    ));
    let hub = folder.start("serve -c hub.toml");
    hub.wait_for_log("listening on https://");
    folder.run(&format!("push in --sync -c hub.toml --hub https://localhost:{port}")).exits(0);
    assert_eq!(folder.read("a.jsonl").matches("\"seen\":true").count(), 3);
}

#[test]
fn the_library_speaks_tls_on_both_sides() {
    let folder = with_certificates();
    let builder = Worker::builder().tls(folder.path("cert.pem"), folder.path("key.pem"));
    let worker = builder.serve(|record| Ok(record.to_vec())).unwrap();
    let relay = Relay::builder().server(secure(&worker.url())).ca_cert(folder.path("ca.pem"));
    assert_eq!(relay.start().unwrap().submit_blocking(["1"]).unwrap().records, ["1"]);
}

#[test]
fn a_wrong_certificate_file_is_named_before_anything_starts() {
    let folder = with_certificates();
    let worker =
        |flags| folder.run(&format!("worker --listen 127.0.0.1:0 --jq . {flags}")).exits(2);
    worker("--tls-key key.pem").says("needs --tls-cert");
    worker("--tls-cert key.pem").says("key.pem holds no certificate");
    worker("--tls-cert cert.pem").says("private key in PEM form from cert.pem");
    worker("--tls-cert cert.pem --tls-key other.pem")
        .says("cannot be served with the key in other.pem");
    folder
        .run("ping --server https://localhost:1 --ca-cert lost.pem")
        .exits(2)
        .says("cannot read lost.pem");
}

fn is_private(folder: &Folder, name: &str) -> bool {
    fs::metadata(folder.path(name)).unwrap().permissions().mode() & 0o077 == 0
}

#[test]
fn checkpoints_spools_and_a_hubs_data_are_private_and_hold_no_password() {
    let folder = Folder::with_input(records(20));
    let server = Mock::new(|request| match request.body.contains(":19}") {
        true => Answer::new(503, "later"),
        false => request.echo(),
    });
    let url = server.url.replace("//", "//ann:swordfish@");
    let run = folder
        .start(&format!("run in -o out --chunk-records 1 --track sqlite:events.db --server {url}"));
    folder.write("hub.toml", "child = [{ name = 'a', kind = 'file', path = 'a.jsonl' }]");
    let hub = folder.start("serve -c hub.toml --listen 127.0.0.1:0");
    hub.wait_for_log("listening");
    wait_until("there is a checkpoint", || folder.has("out.checkpoint"));
    for name in ["out.checkpoint", "out.spool", "hub-data"] {
        assert!(is_private(&folder, name), "{name}");
    }
    assert!(!(folder.read("out.checkpoint") + &run.stderr()).contains("swordfish"));
}

#[test]
fn a_private_output_stays_private_in_any_format_and_so_are_its_rejects() {
    let folder = Folder::with_input(records(3));
    for name in ["out.jsonl", "out.csv"] {
        folder.write(name, "");
        fs::set_permissions(folder.path(name), fs::Permissions::from_mode(0o600)).unwrap();
        folder.run(&format!("run in -o {name} --jq 'if .id == 1 then error end'")).exits(3);
        assert!(is_private(&folder, name) && is_private(&folder, &format!("{name}.rejects.jsonl")));
    }
}
