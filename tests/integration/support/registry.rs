//! Apicurio's schema registry through its Confluent-compatible API, and Confluent's Python client.

use std::process::{Child, Command};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::stack::stack;
use super::{Gateway, PATIENCE, Record, poll, project_path, read_file};

pub(crate) const REGISTRY_ROOT: &str = "/apis/ccompat/v6";

pub(crate) struct Registry {
    server: Child,
    pub(super) port: u16,
    /// Lets one request through at a time.
    gateway: Option<Gateway>,
}

impl Registry {
    /// The one that runs, or else a new one. It ends with its last user, and forgets everything.
    pub(crate) fn shared() -> Arc<Self> {
        static RUNNING: Mutex<Weak<Registry>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let registry = running.upgrade().unwrap_or_else(|| Arc::new(Self::start()));
        *running = Arc::downgrade(&registry);
        registry
    }

    fn start() -> Self {
        let log = NamedTempFile::new().unwrap();
        let mut command = Command::new(project_path("scripts/stack"));
        command.args(["registry", "0"]).stdout(log.reopen().unwrap());
        let mut registry = Self { server: command.spawn().unwrap(), port: 0, gateway: None };
        let listening = regex::Regex::new(r"Listening on: http://127.0.0.1:(\d+)\s").unwrap();
        // A JVM's start is slow beside other tests.
        let ready = poll(PATIENCE * 3, || {
            let text = read_file(log.path());
            assert!(registry.server.try_wait().unwrap().is_none(), "the registry ended:\n{text}");
            registry.port = listening.captures(&text)?[1].parse().ok()?;
            ureq::get(format!("{}/subjects", registry.url()))
                .config()
                .proxy(None)
                .build()
                .call()
                .ok()
        });
        ready.expect("the registry answers");
        registry.gateway = Some(Gateway::before(&registry, None, None));
        registry
    }

    pub(crate) fn url(&self) -> String {
        let direct = || format!("http://127.0.0.1:{}{REGISTRY_ROOT}", self.port);
        self.gateway.as_ref().map_or_else(direct, Gateway::url)
    }

    /// The subjects that contain `text`, sorted.
    pub(crate) fn subjects(&self, text: &str) -> Vec<String> {
        let mut all: Vec<String> = serde_json::from_value(self.get("subjects")).unwrap();
        all.retain(|subject| subject.contains(text));
        all.sort();
        all
    }

    /// A subject's schemas, oldest first. One that is not JSON is a string.
    pub(crate) fn versions(&self, subject: &str) -> Vec<Value> {
        let schema = |number: &Value| {
            let text = self.get(&format!("subjects/{subject}/versions/{number}"))["schema"].take();
            serde_json::from_str(text.as_str().unwrap()).unwrap_or(text)
        };
        let numbers = self.get(&format!("subjects/{subject}/versions"));
        numbers.as_array().unwrap().iter().map(schema).collect()
    }

    /// `body` is the whole request. Gives the id.
    pub(crate) fn register(&self, subject: &str, body: &Value) -> u64 {
        let request = ureq::post(format!("{}/subjects/{subject}/versions", self.url()));
        let request = request.config().proxy(None).build().content_type("application/json");
        let answer = request.send(body.to_string()).unwrap().into_body().into_reader();
        serde_json::from_reader::<_, Value>(answer).unwrap()["id"].as_u64().unwrap()
    }

    pub(crate) fn set_compatibility(&self, subject: &str, level: &str) {
        let request = ureq::put(format!("{}/config/{subject}", self.url()));
        let request = request.config().proxy(None).build().content_type("application/json");
        request.send(json!({ "compatibility": level }).to_string()).unwrap();
    }

    /// The records with each key and value as the JSON that Confluent's client decodes it to.
    pub(crate) fn decode(&self, mut records: Vec<Record>) -> Vec<Record> {
        let parts = records.iter_mut().flat_map(|record| [&mut record.key, &mut record.value]);
        let parts: Vec<_> = parts.flatten().collect();
        let line = |bytes: &&mut Vec<u8>| base64_simd::STANDARD.encode_to_string(bytes) + "\n";
        let script = project_path("tests/clients/decode.py");
        let input: String = parts.iter().map(line).collect();
        let output = stack(&["python", script.to_str().unwrap(), &self.url()], &input);
        assert_eq!(output.lines().count(), parts.len());
        parts.into_iter().zip(output.lines()).for_each(|(bytes, json)| *bytes = json.into());
        records
    }

    fn get(&self, path: &str) -> Value {
        let request = ureq::get(format!("{}/{path}", self.url())).config().proxy(None).build();
        serde_json::from_reader(request.call().unwrap().into_body().into_reader()).unwrap()
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}
