//! One `runbound serve` process.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};

use serde_json::Value;

use super::eventually;

pub fn send_signal(process: &Child, name: &str) {
    assert!(Command::new("kill").args(["-s", name, &process.id().to_string()]).status().unwrap().success());
}

pub struct Instance {
    process: Child,
    log: PathBuf,
    /// Such as `http://127.0.0.1:40000`.
    pub url: String,
}

impl Instance {
    pub fn launch(wrapper: &[&str], settings: &Path, state_dir: &Path, log: PathBuf) -> Self {
        let mut command = Command::new(wrapper[0]);
        command.args(&wrapper[1..]).arg(env!("CARGO_BIN_EXE_runbound"));
        command.args(["serve", "--listen", "127.0.0.1:0", "--config"]).arg(settings).arg("--state-dir").arg(state_dir);
        Self::spawn(command, log)
    }

    pub fn spawn(mut command: Command, log: PathBuf) -> Self {
        let file = File::create(&log).unwrap();
        let process = command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        let mut instance = Self { process, log, url: String::new() };
        instance.url = eventually("runbound to listen", || {
            // One that is meant to fail may have listened and exited since the last look.
            let (has_exited, lines) = (instance.process.try_wait().unwrap().is_some(), instance.log());
            let mut entries = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            let listening = entries.find(|entry| entry["message"] == "listening");
            assert!(listening.is_some() || !has_exited, "runbound exited");
            listening.map(|entry| entry["address"].as_str().unwrap().to_owned())
        });
        instance
    }

    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn await_log(&self, text: &str) {
        eventually(&format!("the log to say {text:?}"), || self.log().contains(text).then_some(()));
    }

    /// The status and body of a route that needs no token.
    pub fn get(&self, path: &str) -> (u16, String) {
        let response = reqwest::blocking::get(format!("{}{path}", self.url)).unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }

    pub fn await_ready(&self) {
        eventually("runbound to be ready", || (self.get("/readyz").0 == 200).then_some(()));
    }

    /// The sum of the samples whose line starts with this, such as `runbound_runs{state="active"}`.
    pub fn metric(&self, series: &str) -> f64 {
        let metrics = self.get("/metrics").1;
        metrics
            .lines()
            .filter(|line| line.starts_with(series))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .sum()
    }

    pub fn await_metric(&self, series: &str, value: f64) {
        eventually(&format!("{series} to be {value}"), || (self.metric(series) == value).then_some(()));
    }

    pub fn signal(&self, name: &str) {
        send_signal(&self.process, name);
    }

    pub fn stop(&mut self) -> ExitStatus {
        self.signal("TERM");
        self.await_exit()
    }

    pub fn await_exit(&mut self) -> ExitStatus {
        eventually("runbound to exit", || self.process.try_wait().unwrap())
    }
}

/// Dropping it is `kill -9`.
impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
        if std::thread::panicking() {
            eprintln!("--- {}\n{}", self.log.display(), self.log());
        }
    }
}
