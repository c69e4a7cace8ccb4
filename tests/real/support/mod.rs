//! A deployment of the real binary on real Kafka, under topic names of its own.

mod api;
mod browser;
mod command;
mod instance;
mod kafka;

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use self::api::{Api, ROLES, request, token};
pub use self::browser::Page;
pub use self::command::{Ran, runbound};
pub use self::instance::{Instance, send_signal};
pub use self::kafka::{Kafka, Tail, wait};

pub const LIFECYCLE: &str = "lifecycle";
pub const GRANTS: &str = "grants";
pub const CHANGES: &str = "changes";

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        match attempt() {
            Some(found) => return found,
            None => assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub struct Deployment {
    pub kafka: Kafka,
    pub prefix: String,
    pub folder: TempDir,
    starts: AtomicU32,
}

impl Deployment {
    /// Makes the three usual sources. `settings` is added to the settings file, with `{prefix}` filled in.
    pub fn new(settings: &str) -> Self {
        Self::on(Kafka::from_environment(), settings)
    }

    pub fn on(kafka: Kafka, settings: &str) -> Self {
        let prefix = format!("test-{:012x}", getrandom::u64().unwrap() >> 16);
        let deployment = Self { kafka, prefix, folder: TempDir::new().unwrap(), starts: AtomicU32::new(0) };
        deployment.kafka.create(&[LIFECYCLE, GRANTS, CHANGES].map(|name| deployment.topic(name)), 3);
        deployment.configure(settings);
        deployment
    }

    /// Rewrites the settings file, for the instances that start from now on.
    pub fn configure(&self, settings: &str) {
        let mut file = format!("[kafka]\nbrokers = '{}'\nprefix = '{{prefix}}'\n{settings}\n", self.kafka.bootstrap);
        for (name, role) in [(LIFECYCLE, "orchestrator"), (GRANTS, "broker"), (CHANGES, "identity")] {
            file += &format!("[[sources]]\ntopic = '{{prefix}}.{name}'\nroles = ['{role}']\n");
        }
        file += &self.token_settings();
        fs::write(self.settings_file(), file.replace("{prefix}", &self.prefix)).unwrap();
    }

    pub fn settings_file(&self) -> PathBuf {
        self.folder.path().join("runbound.toml")
    }

    pub fn state_dir(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A source, or one of runbound's own such as `commands`.
    pub fn topic(&self, name: &str) -> String {
        format!("{}.{name}", self.prefix)
    }

    /// Instances of the same name share a state folder.
    pub fn launch(&self, name: &str) -> Instance {
        self.launch_under(&["env"], name)
    }

    /// `wrapper` is a command that becomes the one that follows it, as `env` does.
    pub fn launch_under(&self, wrapper: &[&str], name: &str) -> Instance {
        let log = self.folder.path().join(format!("{name}-{}.log", self.starts.fetch_add(1, SeqCst)));
        Instance::launch(wrapper, &self.settings_file(), &self.state_dir(name), log)
    }

    /// Launches an instance, and waits until it is ready.
    pub fn start(&self, name: &str) -> Instance {
        let instance = self.launch(name);
        instance.await_ready();
        instance
    }

    /// Unkeyed, and acknowledged on return.
    pub fn send(&self, source: &str, events: impl IntoIterator<Item = Value>) {
        self.kafka.send(&self.topic(source), events.into_iter().map(|event| event.to_string().into_bytes()));
    }

    /// Reads one of runbound's topics from its start.
    pub fn tail(&self, name: &str) -> Tail {
        self.kafka.tail(&self.topic(name))
    }
}

/// `fields` is an object of further fields.
pub fn event(kind: &str, run_id: &str, mut fields: Value) -> Value {
    (fields["type"], fields["run_id"]) = (kind.into(), run_id.into());
    fields
}

pub fn started(run_id: &str) -> Value {
    event("run.started", run_id, json!({"actor_id": "user-1"}))
}

pub fn completed(run_id: &str) -> Value {
    event("run.completed", run_id, json!({}))
}

/// A grant `g1` at a provider that has no driver, with the reference `ref-<run_id>`.
pub fn granted(run_id: &str) -> Value {
    event(
        "grant.issued",
        run_id,
        json!({"grant_id": "g1", "provider": "crm", "credential_ref": format!("ref-{run_id}")}),
    )
}

impl Deployment {
    /// Looks through the logs, runbound's own topics, and its checkpoints once unpacked. Stop the instances first.
    pub fn assert_nowhere(&self, secrets: &[&str]) {
        let mut places = Vec::new();
        for topic in ["journal", "commands", "audit", "rejected"] {
            places.push((topic.to_owned(), self.kafka.read_all(&self.topic(topic)).concat()));
        }
        for path in fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path()) {
            let name = path.display().to_string();
            if path.extension().is_some_and(|extension| extension == "log") {
                places.push((name, fs::read(path).unwrap()));
            } else if path.join("instance-id").exists() {
                let folder = runbound::store::StateFolder::open(&path).unwrap();
                let checkpoints = (0..8).filter_map(|shard| folder.read(shard).unwrap());
                places.extend(
                    checkpoints.map(|checkpoint| (name.clone(), zstd::decode_all(&*checkpoint.bytes).unwrap())),
                );
            }
        }
        assert!(places.len() > 5, "there is no checkpoint to look through");
        for (place, bytes) in places {
            assert!(
                secrets.iter().all(|secret| memchr::memmem::find(&bytes, secret.as_bytes()).is_none()),
                "a secret is in {place}"
            );
        }
    }
}
