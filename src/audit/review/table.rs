//! The review for a terminal.

use std::io::{self, Write};

use tabwriter::TabWriter;

use super::summary::Summary;
use crate::audit::text::{Plain, roughly};

const MAX_CELL_CHARS: usize = 40;

fn cell(text: &str) -> String {
    match text.char_indices().nth(MAX_CELL_CHARS) {
        Some((end, _)) => format!("{}…", Plain(&text[..end])),
        None if text.is_empty() => "-".into(),
        None => Plain(text).to_string(),
    }
}

pub fn write(summary: &Summary, out: &mut impl Write) -> io::Result<()> {
    if !summary.gravest.is_empty() {
        let mut table = TabWriter::new(&mut *out);
        writeln!(
            table,
            "RUN\tGRANT\tPROVIDER\tACTOR\tAGENT\tPURPOSE\tAPPROVED BY\tREASON\tEXPOSED\tOUTCOME\tFINDINGS"
        )?;
        for row in summary.gravest.values() {
            let credential = &row.credential;
            let terms = [&credential.actor_id, &credential.agent_id, &credential.purpose, &credential.approved_by];
            let [actor, agent, purpose, approver] = terms.map(|term| term.as_deref().unwrap_or_default());
            let (reason, exposed) =
                (credential.reason.map_or("", Into::into), row.exposed().map(roughly).unwrap_or_default());
            let (chain, findings) = (row.chain(), row.findings());
            let cells = [
                row.holder(),
                &chain,
                &credential.provider,
                actor,
                agent,
                purpose,
                approver,
                reason,
                &exposed,
                row.outcome(),
                &findings,
            ];
            writeln!(table, "{}", cells.map(cell).join("\t"))?;
        }
        table.flush()?;
        writeln!(out, "{}", summary.selection().map(|note| note + "\n").unwrap_or_default())?;
    }
    write!(out, "{summary}")
}
