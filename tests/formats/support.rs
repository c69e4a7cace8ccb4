use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use runbound::config::Settings;
use runbound::formats::{Decoded, Decoder, Input};
use runbound::model::{Event, FindingKind};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const ALL_ROLES: &str = "roles = ['orchestrator', 'identity', 'broker']";

pub struct Source(pub Decoder);

/// All that one record gave.
#[derive(Debug, Default)]
pub struct Outcome {
    pub events: Vec<Event>,
    pub rejections: Vec<String>,
    pub ignored: Vec<String>,
    pub findings: Vec<(FindingKind, String)>,
    pub outage: Option<String>,
}

impl Source {
    /// `settings` is what follows the topic in its `[[sources]]` table.
    pub fn new(settings: &str) -> Self {
        Self::try_new(Path::new(""), settings).unwrap()
    }

    pub fn try_new(folder: &Path, settings: &str) -> Result<Self, String> {
        let settings = Settings::parse(&format!("[[sources]]\ntopic = 'in'\n{settings}"), folder, &[]);
        let decoder = settings.and_then(|settings| Decoder::new(settings.sources[0].clone(), &settings.avro));
        decoder.map(Self).map_err(|error| format!("{error:#}"))
    }

    pub fn read(&mut self, input: Input<'_>) -> Outcome {
        let mut outcome = Outcome::default();
        outcome.outage =
            self.0.decode_patiently(input, &mut |decoded| outcome.take(decoded)).err().map(|it| it.to_string());
        outcome
    }

    pub fn bytes(&mut self, value: impl AsRef<[u8]>) -> Outcome {
        self.with_headers(&[], value)
    }

    pub fn json(&mut self, value: &Value) -> Outcome {
        self.bytes(value.to_string())
    }

    pub fn with_headers(&mut self, headers: &[(&str, &str)], value: impl AsRef<[u8]>) -> Outcome {
        let headers: Vec<_> = headers.iter().map(|(name, value)| (*name, value.as_bytes())).collect();
        self.read(Input { value: value.as_ref(), headers: &headers, timestamp: None })
    }
}

impl Outcome {
    fn take(&mut self, decoded: Decoded) {
        match decoded {
            Decoded::Event { event, .. } => self.events.push(*event),
            Decoded::Rejected(cause) => self.rejections.push(cause),
            Decoded::Ignored(why) => self.ignored.push(why.into()),
            Decoded::Finding(finding) => self.findings.push((finding.finding, finding.detail)),
        }
    }

    /// Each event as a flat object, without its attributes and absent fields.
    pub fn flat(&self) -> Vec<Value> {
        let flatten = |event: &Event| {
            let mut fields = event.body.serialize_fields(serde_json::value::Serializer).unwrap();
            fields.as_object_mut().unwrap().retain(|_, value| !value.is_null());
            fields["type"] = json!(event.body.event_type());
            fields
        };
        self.events.iter().map(flatten).collect()
    }

    #[track_caller]
    pub fn only(&self) -> Value {
        assert!(self.events.len() == 1 && self.rejections.is_empty(), "{self:?}");
        self.flat().remove(0)
    }

    pub fn time(&self) -> String {
        self.events[0].time.unwrap().to_string()
    }

    pub fn finding_kinds(&self) -> Vec<FindingKind> {
        self.findings.iter().map(|(kind, _)| *kind).collect()
    }

    #[track_caller]
    pub fn assert_rejected(&self, cause: &str) {
        assert!(self.events.is_empty() && self.rejections.len() == 1 && self.rejections[0].contains(cause), "{self:?}");
    }

    #[track_caller]
    pub fn assert_ignored(&self, why: &str) {
        assert!(self.events.is_empty() && self.rejections.is_empty(), "{self:?}");
        assert!(self.ignored.len() == 1 && self.ignored[0].contains(why), "{self:?}");
    }
}

/// A folder in which to run the binary.
pub struct Folder(TempDir);

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn with(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        std::fs::write(self.path().join(name), content).unwrap();
        self
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.pipe(arguments, "")
    }

    pub fn pipe(&self, arguments: &str, stdin: &str) -> Ran {
        let mut command = Command::new(env!("CARGO_BIN_EXE_runbound"));
        command.args(arguments.split(' ')).current_dir(self.path()).env_clear();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    pub fn lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// `GRANT REASON` for each revocation.
    pub fn revoked(&self) -> Vec<String> {
        let revocations = self.lines().into_iter().filter(|command| command["type"] == "credential.revoke");
        revocations.map(|it| format!("{} {}", it["data"]["grant_id"], it["data"]["reason"]).replace('"', "")).collect()
    }
}

pub fn json_lines(records: &[Value]) -> String {
    records.iter().map(|record| format!("{record}\n")).collect()
}

pub fn grant(run_id: &str, grant_id: &str, time: &str) -> Value {
    json!({"type": "grant.issued", "time": time, "run_id": run_id, "grant_id": grant_id, "provider": "vault",
        "credential_ref": format!("ref-{grant_id}"), "actor_id": "u1"})
}

impl Outcome {
    /// In short: each event as `TYPE FIELD=VALUE…`, then `finding`, `ignored` or `rejected` for each of those.
    pub fn summary(&self) -> String {
        assert_eq!(self.outage, None);
        let brief = |event: Value| {
            let fields = event.as_object().unwrap().iter().filter(|(name, _)| *name != "type");
            fields
                .fold(event["type"].to_string(), |all, (name, value)| format!("{all} {name}={value}"))
                .replace('"', "")
        };
        let others =
            [("finding", self.findings.len()), ("ignored", self.ignored.len()), ("rejected", self.rejections.len())];
        let others = others.into_iter().flat_map(|(word, count)| vec![word.to_owned(); count]);
        self.flat().into_iter().map(brief).chain(others).collect::<Vec<_>>().join("; ")
    }
}

/// Tries again, as intake does, until the outage is over.
pub fn after_outage(mut read: impl FnMut() -> Outcome) -> Outcome {
    let attempts = std::iter::repeat_with(|| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        read()
    });
    attempts.take(600).find(|outcome| outcome.outage.is_none()).expect("the outage never ended")
}
