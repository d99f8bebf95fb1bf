//! A scripted HTTP server that shares no code with the product.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use super::sleep_ms;

#[derive(Clone, Debug)]
pub struct Request {
    pub at: Instant,
    /// How many requests, other than pings, came before it.
    pub nth: usize,
    pub method: String,
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn echo(&self) -> Answer {
        Answer::new(200, &self.body)
    }

    pub fn records(&self) -> usize {
        self.body.lines().count()
    }
}

pub struct Answer {
    head: String,
    body: String,
    delivery: Delivery,
}

enum Delivery {
    Whole,
    /// Without saying so, as a server does whose keep-alive has run out.
    WholeAndClose,
    Half,
    Drip,
}

impl Answer {
    pub fn new(status: u16, body: &str) -> Self {
        let head = format!("HTTP/1.1 {status} -\r\ncontent-length: {}\r\n", body.len());
        Self { head, body: body.into(), delivery: Delivery::Whole }
    }

    pub fn header(self, name: &str, value: &str) -> Self {
        Self { head: format!("{}{name}: {value}\r\n", self.head), ..self }
    }

    pub fn after_ms(self, millis: u64) -> Self {
        sleep_ms(millis);
        self
    }

    pub fn then_close(self) -> Self {
        Self { delivery: Delivery::WholeAndClose, ..self }
    }

    pub fn cut_short(self) -> Self {
        Self { delivery: Delivery::Half, ..self }
    }

    pub fn dripped(self) -> Self {
        Self { delivery: Delivery::Drip, ..self }
    }
}

type Script = dyn Fn(&Request) -> Answer + Send + Sync;

pub struct Mock {
    pub url: String,
    seen: Arc<Mutex<Vec<Request>>>,
}

impl Mock {
    /// Passes pings, and leaves every other request to `script`.
    pub fn new(script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::with_limit(usize::MAX, 200, script)
    }

    pub fn echo() -> Self {
        Self::new(Request::echo)
    }

    /// Answers pings with `ping_status`, and resets rather than read more than `most_bytes`.
    pub fn with_limit(
        most_bytes: usize,
        ping_status: u16,
        script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::start("127.0.0.1:0", most_bytes, ping_status, Request::clone, script)
    }

    /// At a URL that may have been given out before there was anything there.
    pub fn at(url: &str, script: impl Fn(&Request) -> Answer + Send + Sync + 'static) -> Self {
        Self::start(url, usize::MAX, 200, Request::clone, script)
    }

    /// The same, keeping no bodies.
    pub fn forgetful_at(
        url: &str,
        script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::start(
            url,
            usize::MAX,
            200,
            |request| Request { body: String::new(), ..request.clone() },
            script,
        )
    }

    fn start(
        url: &str,
        most_bytes: usize,
        ping_status: u16,
        keep: fn(&Request) -> Request,
        script: impl Fn(&Request) -> Answer + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind(url.trim_start_matches("http://")).unwrap();
        let mock = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let seen = mock.seen.clone();
        let script = Arc::new(script) as Arc<Script>;
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let seen = seen.clone();
                let script = script.clone();
                thread::spawn(move || {
                    serve(&stream, most_bytes, |mut request| {
                        let path = request.path.split('?').next().unwrap();
                        if path == "/" || path.ends_with("/ping") || path.ends_with("/health") {
                            return Answer::new(ping_status, "");
                        }
                        let mut seen = seen.lock().unwrap();
                        request.nth = seen.len();
                        seen.push(keep(&request));
                        drop(seen);
                        script(&request)
                    })
                });
            }
        });
        mock
    }

    /// Every request so far, other than pings.
    pub fn seen(&self) -> Vec<Request> {
        self.seen.lock().unwrap().clone()
    }

    pub fn requests_seen(&self) -> usize {
        self.seen.lock().unwrap().len()
    }

    pub fn records_seen(&self) -> usize {
        self.seen.lock().unwrap().iter().map(Request::records).sum()
    }
}

fn serve(
    mut stream: &TcpStream,
    most_bytes: usize,
    answer: impl Fn(Request) -> Answer,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut input = BufReader::new(stream);
    while let Some(request) = read_request(&mut input, most_bytes)? {
        let Answer { head, body, delivery } = answer(request);
        write!(stream, "{head}\r\n")?;
        let body = body.as_bytes();
        match delivery {
            Delivery::Whole => stream.write_all(body)?,
            Delivery::WholeAndClose => return stream.write_all(body).map(|()| sleep_ms(30)),
            Delivery::Half => return stream.write_all(&body[..body.len() / 2]),
            Delivery::Drip => body
                .chunks(1)
                .try_for_each(|byte| stream.write_all(byte).map(|()| sleep_ms(1000)))?,
        }
    }
    Ok(())
}

fn read_request(input: &mut impl BufRead, most_bytes: usize) -> io::Result<Option<Request>> {
    let head = input.lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head: Vec<_> = head.collect::<Result<_, _>>()?;
    let Some(path) = head.first().and_then(|line| line.split(' ').nth(1)) else { return Ok(None) };
    let pairs = head[1..].iter().filter_map(|line| line.split_once(": "));
    let headers: HashMap<_, _> =
        pairs.map(|(name, value)| (name.to_lowercase(), value.to_owned())).collect();
    let length = headers.get("content-length").map_or(0, |length| length.parse().unwrap());
    let mut body = Vec::new();
    input.take(most_bytes.min(length) as u64).read_to_end(&mut body)?;
    let is_whole = body.len() == length;
    let body = String::from_utf8_lossy(&body).into_owned();
    Ok(is_whole.then(|| Request {
        at: Instant::now(),
        nth: 0,
        method: head[0].split(' ').next().unwrap().into(),
        path: path.into(),
        headers,
        body,
    }))
}
