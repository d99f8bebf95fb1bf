//! An HTTP client that shares no code with the product.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use serde_json::Value;

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub head: String,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_else(|error| panic!("{error}: {}", self.text))
    }
}

/// `line` is a method and a path, and `headers` are whole lines.
pub fn request(
    url: &str,
    line: &str,
    headers: &[&str],
    body: impl AsRef<[u8]>,
) -> io::Result<Reply> {
    let host = url.trim_start_matches("http://");
    let body = body.as_ref();
    let mut stream = TcpStream::connect(host)?;
    let own_host = (!headers.iter().any(|header| header.starts_with("host:")))
        .then(|| format!("host: {host}"));
    let headers: String =
        own_host.as_deref().iter().chain(headers).map(|header| format!("{header}\r\n")).collect();
    let head = format!(
        "{line} HTTP/1.1\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), body].concat())?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    let (head, text) = reply.split_once("\r\n\r\n").ok_or(io::ErrorKind::UnexpectedEof)?;
    Ok(Reply { status: head[9..12].parse().unwrap(), head: head.into(), text: text.into() })
}
