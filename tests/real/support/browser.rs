//! Headless Chromium.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// A page after its scripts have run.
pub struct Page {
    /// The document as Chromium serializes it: text has `&lt;`, and only real elements have `<`.
    pub dom: String,
    /// A PNG under `target/tmp`, left there to be looked at.
    pub screenshot: PathBuf,
}

impl Page {
    /// `name` names the screenshot.
    pub fn open(url: &str, name: &str) -> Self {
        let program = std::env::var("TEST_CHROMIUM").unwrap_or_else(|_| "chromium".into());
        let (profile, screenshot) =
            (TempDir::new().unwrap(), Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}.png")));
        let mut chromium = Command::new(program);
        chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
        chromium.args(["--disable-background-networking", "--disable-component-update", "--hide-scrollbars"]);
        chromium.args(["--window-size=1320,1400", "--virtual-time-budget=3000", "--dump-dom"]);
        chromium.arg(format!("--user-data-dir={}", profile.path().display()));
        chromium.arg(format!("--screenshot={}", screenshot.display()));
        // Chromium's sandbox refuses to start for root.
        if profile.path().metadata().unwrap().uid() == 0 {
            chromium.arg("--no-sandbox");
        }
        let _ = std::fs::remove_file(&screenshot);
        let output = chromium.arg(url).output().expect("Chromium is missing; see ops/test-servers");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        Self { dom: String::from_utf8(output.stdout).unwrap(), screenshot }
    }

    /// How many elements have this tag.
    pub fn count(&self, tag: &str) -> usize {
        self.dom.matches(&format!("<{tag}>")).count() + self.dom.matches(&format!("<{tag} ")).count()
    }
}
