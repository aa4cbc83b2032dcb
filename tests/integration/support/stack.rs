//! Servers, as `scripts/stack` provides them.

use std::collections::BTreeMap;
use std::io::{Seek, Write};
use std::path::Path;
use std::process::{Command, Output};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::{project_path, unique};

/// One named server or cluster of the stack.
pub(crate) struct Instance {
    name: String,
    description: Value,
    private: bool,
}

impl Instance {
    /// Starts the instance unless it runs. It outlives the tests, so the next run finds it warm.
    pub(super) fn shared(name: &str, options: &[&str]) -> Arc<Self> {
        static STARTED: Mutex<BTreeMap<String, Arc<Instance>>> = Mutex::new(BTreeMap::new());
        if let Some(known) = STARTED.lock().unwrap().get(name) {
            return known.clone();
        }
        let instance = Self::launch(name.to_owned(), options, false);
        STARTED.lock().unwrap().insert(name.to_owned(), instance.clone());
        instance
    }

    pub(super) fn private(kind: &str, options: &[&str]) -> Arc<Self> {
        Self::launch(unique(kind), &[&["--kind", kind], options].concat(), true)
    }

    fn launch(name: String, options: &[&str], private: bool) -> Arc<Self> {
        // Made first, so that an instance that fails to start is removed too.
        let mut instance = Self { name, description: Value::Null, private };
        let line = stack(&[&["start", &instance.name], options].concat(), "");
        instance.description = serde_json::from_str(&line).expect("the stack describes in JSON");
        Arc::new(instance)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn is_private(&self) -> bool {
        self.private
    }

    pub(super) fn field(&self, name: &str) -> &Value {
        &self.description[name]
    }

    /// A file of a secured instance, such as `ca.pem`; scripts/lib/secured.sh lists them.
    pub(crate) fn certificate(&self, name: &str) -> String {
        format!("{}/{name}", self.field("certificates").as_str().expect("it is secured"))
    }

    /// Has a folder for each node, named by its number.
    #[allow(dead_code, reason = "only the benchmarks read the servers' files")]
    pub(crate) fn folder(&self) -> &Path {
        Path::new(self.field("dir").as_str().unwrap())
    }

    /// One for each node, unless they are containers.
    #[allow(dead_code, reason = "only the benchmarks measure the processes")]
    pub(crate) fn pids(&self) -> Vec<u32> {
        let read = |node| std::fs::read_to_string(self.folder().join(format!("{node}/pid"))).ok();
        (1..).map_while(read).map(|pid| pid.trim().parse().unwrap()).collect()
    }

    /// Runs `start`, `stop`, `kill`, `restart`, `pause` or `resume`. Ports and data are kept.
    pub(crate) fn control(&self, command: &str) {
        self.disturb(command, &self.name);
    }

    /// The same for one broker of a cluster, by its id: 1, 2 or 3.
    pub(crate) fn control_node(&self, command: &str, node: i32) {
        self.disturb(command, &format!("{}:{node}", self.name));
    }

    fn disturb(&self, command: &str, target: &str) {
        assert!(self.private, "other tests use {}: start a private server", self.name);
        stack(&[command, target], "");
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.private {
            try_stack(&["remove", &self.name], "");
        }
    }
}

/// Runs `scripts/stack`, which must succeed, and returns what it printed.
#[track_caller]
pub(super) fn stack(arguments: &[&str], input: &str) -> String {
    let output = try_stack(arguments, input);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "scripts/stack {arguments:?} failed:\n{errors}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn try_stack(arguments: &[&str], input: &str) -> Output {
    let mut stdin = tempfile::tempfile().unwrap();
    stdin.write_all(input.as_bytes()).unwrap();
    stdin.rewind().unwrap();
    let mut command = Command::new(project_path("scripts/stack"));
    command.args(arguments).stdin(stdin).output().expect("scripts/stack is executable")
}
