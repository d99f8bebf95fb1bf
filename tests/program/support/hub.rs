//! `chunkrelay serve` in a folder of its own, and a child for it that keeps a plain map.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::{Answer, Ended, Folder, Mock, Reply, Request, Running, request, wait_until};

pub struct HubProcess {
    pub url: String,
    pub process: Running,
    pub folder: Folder,
}

/// The table for a child of the kind `http`.
pub fn child(name: &str, url: &str) -> String {
    format!("[[child]]\nname = '{name}'\nservers = ['{url}']\n")
}

pub fn lines(documents: impl IntoIterator<Item = Value>) -> String {
    documents.into_iter().map(|document| format!("{document}\n")).collect()
}

pub fn reference_of(document: &Value) -> String {
    document["id"].as_str().map_or_else(|| document["id"].to_string(), String::from)
}

impl HubProcess {
    pub fn start(settings: &str) -> Self {
        let folder = Folder::new();
        let url = super::dead_url();
        folder.write("hub.toml", settings);
        Self { process: Self::serve(&folder, &url), url, folder }
    }

    fn serve(folder: &Folder, url: &str) -> Running {
        let process = folder
            .start(&format!("serve -c hub.toml --listen {}", url.trim_start_matches("http://")));
        process.wait_for_log("listening");
        process
    }

    pub fn kill(&mut self) {
        let _ = (self.process.child.kill(), self.process.child.wait());
    }

    /// With SIGKILL.
    pub fn restart(&mut self) {
        self.kill();
        self.process = Self::serve(&self.folder, &self.url);
    }

    pub fn restart_with(&mut self, settings: &str) {
        self.folder.write("hub.toml", settings);
        self.restart();
    }

    /// Kills it, and gives the end of a start that is refused.
    pub fn refuses_to_start(&mut self, code: i32) -> Ended {
        self.kill();
        self.folder.run("serve -c hub.toml --listen 127.0.0.1:0").exits(code)
    }

    pub fn call(&self, line: &str, body: impl AsRef<[u8]>) -> Reply {
        request(&self.url, line, &[], body).unwrap()
    }

    /// The command `line`, aimed at this hub.
    pub fn run(&self, line: &str) -> Ended {
        self.folder.run(&format!("{line} --hub {}", self.url))
    }

    #[track_caller]
    pub fn accept(&self, path: &str, body: &str) -> String {
        self.call(&format!("POST {path}"), body).json(202)["id"].as_str().unwrap().into()
    }

    #[track_caller]
    pub fn push(&self, documents: impl IntoIterator<Item = Value>) -> String {
        self.accept("/v1/jobs", &lines(documents))
    }

    pub fn job(&self, id: &str) -> Value {
        self.call(&format!("GET /v1/jobs/{id}?children=true"), "").json(200)
    }

    /// The job's status, and then each child's.
    pub fn statuses(&self, id: &str) -> String {
        let job = self.job(id);
        let all = [&job].into_iter().chain(job["children"].as_array().unwrap());
        all.map(|each| each["status"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    }

    pub fn wait_for(&self, id: &str, statuses: &str) {
        wait_until(&format!("job {id} is {statuses}"), || self.statuses(id) == statuses);
    }

    /// Waits for the job's end, which must be `status`.
    #[track_caller]
    pub fn ends(&self, id: &str, status: &str) -> Value {
        let temporary = ["initializing", "to_be_sent", "queued", "processing"].map(Value::from);
        wait_until(&format!("job {id} has ended"), || !temporary.contains(&self.job(id)["status"]));
        let job = self.job(id);
        assert_eq!(job["status"], status, "{job:#}");
        job
    }

    /// Pushes and syncs, and the push must end as `status`.
    #[track_caller]
    pub fn settle(&self, documents: impl IntoIterator<Item = Value>, status: &str) -> Value {
        let id = self.push(documents);
        self.sync();
        self.ends(&id, status)
    }

    #[track_caller]
    pub fn sync(&self) {
        self.ends(&self.accept("/v1/sync", ""), "finished");
    }

    pub fn act(&self, id: &str, action: &str) -> Value {
        self.call(&format!("POST /v1/jobs/{id}/{action}"), "").json(200)
    }

    pub fn overview(&self) -> Value {
        self.call("GET /v1/status", "").json(200)
    }
}

/// What a child holds, and every operation that it has applied.
#[derive(Clone, Default)]
pub struct Shelf(Arc<Mutex<(Documents, Vec<Value>)>>);

pub type Documents = BTreeMap<String, Value>;

pub fn apply(documents: &mut Documents, operation: &Value) {
    let reference = reference_of(operation);
    let mut fields = operation.as_object().unwrap().clone();
    match fields.remove("_op").as_ref().and_then(Value::as_str) {
        Some("delete") => drop(documents.remove(&reference)),
        Some("update") => {
            documents.entry(reference).or_insert(json!({})).as_object_mut().unwrap().extend(fields)
        }
        _ => drop(documents.insert(reference, fields.into())),
    }
}

impl Shelf {
    pub fn apply(&self, lines: &str) {
        let (documents, log) = &mut *self.0.lock().unwrap();
        for operation in lines.lines().map(|line| serde_json::from_str(line).unwrap()) {
            apply(documents, &operation);
            log.push(operation);
        }
    }

    pub fn documents(&self) -> Documents {
        self.0.lock().unwrap().0.clone()
    }

    pub fn references(&self) -> Vec<String> {
        self.documents().into_keys().collect()
    }

    /// The operations since this was last called.
    pub fn take_log(&self) -> Vec<Value> {
        std::mem::take(&mut self.0.lock().unwrap().1)
    }
}

/// A child that applies each delivery and answers 200, unless `refusal` gives another answer.
pub struct MapChild {
    pub shelf: Shelf,
    pub mock: Mock,
}

impl MapChild {
    pub fn new() -> Self {
        Self::refusing(|_| None)
    }

    pub fn refusing(refusal: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static) -> Self {
        Self::at(&super::dead_url(), refusal)
    }

    pub fn at(
        url: &str,
        refusal: impl Fn(&Request) -> Option<Answer> + Send + Sync + 'static,
    ) -> Self {
        let shelf = Shelf::default();
        let own = shelf.clone();
        let mock = Mock::at(url, move |request| {
            refusal(request).unwrap_or_else(|| {
                own.apply(&request.body);
                Answer::new(200, "anything")
            })
        });
        Self { shelf, mock }
    }

    pub fn table(&self, name: &str) -> String {
        child(name, &self.mock.url)
    }
}

/// A value that a test turns, and a mock reads.
#[derive(Clone, Default)]
pub struct Dial<T>(Arc<Mutex<T>>);

impl<T: Clone> Dial<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn set(&self, value: T) {
        *self.0.lock().unwrap() = value;
    }

    pub fn get(&self) -> T {
        self.0.lock().unwrap().clone()
    }
}
