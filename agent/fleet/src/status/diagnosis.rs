//! Which nodes `hybridctl doctor` asks, and what it says of each.

use super::row::{Row, State};
use crate::wording::counted;
use hybrid_core::bottlerocket::host::Version;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::protocol::diagnosis::{Diagnosis, Verdict};
use hybrid_core::text::redacted;
use std::collections::BTreeMap;

/// The first release of the agent that answers.
const FIRST_TO_ANSWER: Version = Version(0, 4, 0);
/// The name of the check that stands for all, if the node gives none.
const ANSWER: &str = "answer";

/// Each name may be a fleet name or a Node's. With none, every node of the fleet is chosen.
pub fn choose(mut rows: Vec<Row>, names: &[String]) -> Result<Vec<Row>, Finding> {
    let is_called =
        |row: &Row, name: &String| row.name == *name || row.node_name.as_ref() == Some(name);
    if let Some(name) = names
        .iter()
        .find(|name| !rows.iter().any(|row| is_called(row, name)))
    {
        return Err(Code::BadName.at(
            redacted(name),
            "no node has this name",
            "give a name that `hybridctl status` shows",
        ));
    }
    rows.retain(|row| {
        names.iter().any(|name| is_called(row, name))
            || (names.is_empty() && row.state != State::Unlisted)
    });
    Ok(rows)
}

/// `None` if the node can be asked.
pub fn without_asking(row: &Row) -> Option<Diagnosis> {
    match &row.agent_version {
        None => Some(Diagnosis::of_failure(
            ANSWER,
            "it cannot be asked",
            row.reason.replace('\n', "; "),
        )),
        Some(version)
            if version
                .parse()
                .is_ok_and(|version: Version| version < FIRST_TO_ANSWER) =>
        {
            Some(Diagnosis::of_failure(
                ANSWER,
                format!("its agent is of release {version}, which cannot be asked"),
                "change `image`, and apply",
            ))
        }
        Some(_) => None,
    }
}

/// `text` is what the node has answered, if anything.
pub fn of_answer(row: &Row, text: Option<&str>, seconds: i64) -> Diagnosis {
    let remedy = match row.has_failed() {
        true => row.reason.replace('\n', "; "),
        false => "check that the VM runs, and read its console".into(),
    };
    match text.map(Diagnosis::read) {
        Some(Some(diagnosis)) => diagnosis,
        Some(None) => Diagnosis::of_failure(
            ANSWER,
            "its answer cannot be read",
            "use the hybridctl of its agent's release",
        ),
        None => Diagnosis::of_failure(
            ANSWER,
            format!("it has not answered in {seconds} s"),
            remedy,
        ),
    }
}

/// One node is shown in full. Of several, only what is wrong.
pub fn lines(all: &[(Row, Diagnosis)]) -> Vec<String> {
    let mut lines = Vec::new();
    if let [(_, diagnosis)] = all {
        lines.extend(
            (!diagnosis.log.is_empty()).then(|| "The agent's last lines on the console:".into()),
        );
        lines.extend(diagnosis.log.iter().map(|line| format!("  {line}")));
        lines.extend(diagnosis.checks.iter().flat_map(|check| check.lines()));
        lines.push(diagnosis.conclusion());
        return lines;
    }
    // A fault of a whole site would otherwise be told for each of its nodes.
    let mut names_by_result = BTreeMap::<_, Vec<&str>>::new();
    for (row, diagnosis) in all {
        let wrong = diagnosis
            .checks
            .iter()
            .filter(|check| matches!(check.result, Verdict::Warn | Verdict::Fail));
        let result = (
            diagnosis.conclusion(),
            Vec::from_iter(wrong.flat_map(|check| check.lines())),
        );
        names_by_result.entry(result).or_default().push(&row.name);
    }
    for ((conclusion, wrong), names) in names_by_result {
        lines.push(format!("{}: {conclusion}", names.join(", ")));
        lines.extend(wrong.iter().map(|line| format!("  {line}")));
    }
    let failed = all
        .iter()
        .filter(|(_, diagnosis)| diagnosis.failures().next().is_some())
        .count();
    lines.push(format!(
        "{}: {failed} with a failure",
        counted(all.len(), "node")
    ));
    lines
}
