//! The review as CSV that a spreadsheet opens without running anything.

use std::borrow::Cow;
use std::io::Write;
use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::row::Row;
use crate::audit::text::describe_cause;
use crate::model::{Text, Time};

type Cell = for<'a> fn(&'a Row) -> Cow<'a, str>;

const COLUMNS: [(&str, Cell); 25] = [
    ("run_id", |row| text(&row.credential.run_id)),
    ("grant_id", |row| text(&row.credential.grant_id)),
    ("family", |row| text(&row.credential.family)),
    ("provider", |row| row.credential.provider.as_str().into()),
    ("credential_ref", |row| text(&row.credential.credential_ref)),
    ("actor_id", |row| text(&row.credential.actor_id)),
    ("agent_id", |row| text(&row.credential.agent_id)),
    ("purpose", |row| text(&row.credential.purpose)),
    ("action", |row| text(&row.credential.action)),
    ("resource", |row| text(&row.credential.resource)),
    ("authorization_ref", |row| text(&row.credential.authorization_ref)),
    ("approved_by", |row| text(&row.credential.approved_by)),
    ("continues", |row| row.credential.continues.join(" > ").into()),
    ("issued_at", |row| time(Some(row.credential.issued_at))),
    ("expires_at", |row| time(row.credential.expires_at)),
    ("run_ended_at", |row| time(row.credential.run_ended_at)),
    ("access_ended_at", |row| time(row.access_ended_at)),
    ("reason", |row| row.credential.reason.map_or("", Into::into).into()),
    ("cause", |row| row.credential.cause.as_deref().map(describe_cause).unwrap_or_default().into()),
    ("revoked_at", |row| time(row.credential.revoked_at)),
    ("closed_at", |row| time(row.credential.closed_at)),
    ("exposed_seconds", |row| row.exposed_seconds.map(|seconds| format!("{seconds:.3}")).unwrap_or_default().into()),
    ("outcome", |row| row.outcome().into()),
    ("evidence", |row| row.evidence().into()),
    ("findings", |row| row.findings().into()),
];

fn text(value: &Option<Text>) -> Cow<'_, str> {
    value.as_deref().unwrap_or_default().into()
}

fn time(value: Option<Time>) -> Cow<'static, str> {
    value.map(|time| time.to_string()).unwrap_or_default().into()
}

/// Puts an apostrophe before whatever could start a formula: at the start of the cell, and wherever a spreadsheet set
/// to another separator would start one. Control characters go, since a terminal may show the file.
fn defused(cell: &str) -> Cow<'_, str> {
    static FORMULA: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(^|;)([\s"]*[=+\-@＝＋－＠])"#).expect("it is valid"));
    if cell.contains(char::is_control) {
        return defused(&cell.replace(char::is_control, " ")).into_owned().into();
    }
    FORMULA.replace_all(cell, "$1'$2")
}

pub struct Sheet<W: Write>(csv::Writer<W>);

impl<W: Write> Sheet<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut sheet = csv::Writer::from_writer(out);
        sheet.write_record(COLUMNS.map(|(name, _)| name))?;
        Ok(Self(sheet))
    }

    pub fn add(&mut self, row: &Row) -> Result<()> {
        COLUMNS.iter().try_for_each(|(_, cell)| self.0.write_field(&*defused(&cell(row))))?;
        Ok(self.0.write_record(None::<&[u8]>)?)
    }

    pub fn finish(mut self) -> Result<()> {
        Ok(self.0.flush()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_starts_a_formula_is_left_at_the_start_of_a_cell() {
        for (cell, written) in [
            ("=cmd()", "'=cmd()"),
            ("+1", "'+1"),
            ("-1+1", "'-1+1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("\t=1", "' =1"),
            ("＝1", "'＝1"),
            ("a;=1;\"=2", "a;'=1;'\"=2"),
            ("a\r\n=1", "a  =1"),
            ("user-1@example.com", "user-1@example.com"),
        ] {
            assert_eq!(defused(cell), written);
        }
    }
}
