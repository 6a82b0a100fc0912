//! Why kubelet has exited, from its journal. The text goes into the node's report, so no secret may stay in it.

use hybrid_core::bottlerocket::public::is_secret;
use hybrid_core::bottlerocket::settings::{CREDENTIALS, Settings, items};
use hybrid_core::spec::Spec;
use hybrid_core::text::{redacted, strip_controls};
use serde_json::Value;
use std::time::Duration;

/// Kubelet checks its settings first, so one that has run this long has accepted them.
pub const STARTED: Duration = Duration::from_secs(2);
pub const REMEDY: &str = "take back the last change to its options or to the OS";
/// What systemd says after kubelet's last line.
const EXIT: &str = "Main process exited";
const OF_SYSTEMD: [&str; 5] = [
    "kubelet.service: ",
    "Starting ",
    "Started ",
    "Stopped ",
    "Failed to start ",
];
const LONGEST: usize = 400;
/// A shorter text would be found in harmless words.
const SHORTEST_SECRET: usize = 4;
const HIDDEN: &str = "(not shown)";

/// `None` if kubelet has not exited, or has said nothing.
pub fn find(journal: &str, live: &Settings, spec: &Spec) -> Option<String> {
    let (earlier, _) = journal.rsplit_once(EXIT)?;
    // The first piece is the start of systemd's own line.
    let lines = earlier
        .lines()
        .rev()
        .skip(1)
        .take_while(|line| !line.contains(EXIT))
        .filter(|line| !OF_SYSTEMD.iter().any(|start| line.starts_with(start)));
    let last = lines
        .clone()
        .find(|line| is_error(line))
        .or(lines.clone().next())?;
    let text = secrets(live, spec)
        .iter()
        .fold(message(last).to_owned(), |text, secret| {
            text.replace(secret, HIDDEN)
        });
    let text = up_to_a_secret(&text);
    let words = Vec::from_iter(text.split_whitespace().map(harmless));
    Some(
        strip_controls(&words.join(" "))
            .chars()
            .take(LONGEST)
            .collect(),
    )
}

/// Its log starts each line with a letter for the level, and then the date.
fn level(line: &str) -> Option<u8> {
    match line.as_bytes() {
        [level, b'0' | b'1', ..] => Some(*level),
        _ => None,
    }
}

fn is_error(line: &str) -> bool {
    matches!(level(line), Some(b'E' | b'F'))
        || line.starts_with("Error: ")
        || line.starts_with("panic: ")
}

/// Without the time, which would make each exit news.
fn message(line: &str) -> &str {
    line.split_once("] ")
        .filter(|_| level(line).is_some())
        .map_or(line, |(_, rest)| rest)
}

/// The journal may hold a secret that has been replaced since, which only its name gives away.
fn up_to_a_secret(message: &str) -> String {
    let names_one = |before: &str| {
        let name = before
            .split_whitespace()
            .last()
            .unwrap_or_default()
            .to_lowercase();
        ["secret", "token", "password"]
            .iter()
            .any(|word| name.contains(word))
    };
    match message
        .match_indices(['=', ':'])
        .find(|(at, _)| names_one(&message[..*at]))
    {
        Some((at, _)) => format!("{} {HIDDEN}", &message[..=at]),
        None => message.into(),
    }
}

fn harmless(word: &str) -> &str {
    let is_login = word.contains('@') && word.contains(':');
    // Kubelet writes `name="value"`, and a list as `name:value`.
    let mut pieces = word.split(['=', ':', '"', ',']);
    if is_login || pieces.any(|piece| redacted(piece) != piece) {
        HIDDEN
    } else {
        word
    }
}

/// The longest first, since one may hold another.
fn secrets(live: &Settings, spec: &Spec) -> Vec<String> {
    let hidden = live.iter().filter(|(key, value)| {
        is_secret(key, value) || spec.options.secret_settings.contains(*key)
    });
    let mut all = Vec::from_iter(hidden.flat_map(|(_, value)| texts(value)));
    let credentials = live.decoded(CREDENTIALS);
    all.extend(
        credentials
            .expose()
            .lines()
            .filter_map(|line| Some(line.split_once('=')?.1.trim().into())),
    );
    all.retain(|secret| secret.len() >= SHORTEST_SECRET);
    all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    all
}

fn texts(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text.clone()],
        Value::Object(table) => table.values().flat_map(texts).collect(),
        _ => items(value).flat_map(texts).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    const EXITED: &str = "kubelet.service: Main process exited, code=exited, status=1/FAILURE\n";

    fn words(last_run: &str) -> Option<String> {
        let mut live = Settings::of(
            "container-registry.credentials",
            json!([{"registry": "r.example", "password": "hunter"}, {"password": "mysecret=9"}]),
        );
        live.set(
            CREDENTIALS,
            hybrid_core::text::to_base64("[default]\naws_session_token = lowercase\n"),
        );
        let journal = format!(
            "E0101 00:00:00.0 1 a.go:1] earlier\n{EXITED}{last_run}{EXITED}E0101 00:00:09.0 3 a.go:1] later\n"
        );
        find(&journal, &live, &Spec::default())
    }

    #[test]
    fn the_last_error_of_the_last_run_is_found() {
        let error = r#""command failed" err="invalid configuration: maxPods (--max-pods) -1 must not be negative""#;
        let run = format!(
            "E1231 12:00:00.000001      7 run.go:72] {error}\nI1231 12:00:00.1 7 a.go:1] bye\n"
        );
        assert_eq!(words(&run).unwrap(), error);
        assert_eq!(
            words("Error: unknown flag: --a\nUsage:\n").unwrap(),
            "Error: unknown flag: --a"
        );
        assert_eq!(words("odd\u{1b}[2J\n").unwrap().find('\u{1b}'), None);
        assert_eq!(words("Starting Kubelet...\n"), None);
    }

    #[test]
    fn no_secret_is_among_them() {
        assert_eq!(words("bad mysecret=9\n").unwrap(), "bad (not shown)");
        for secret in [
            "hunter",
            "lowercase",
            "aws_secret_access_key = replaced",
            "http://u:pw@proxy",
            "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY",
        ] {
            let said = words(&format!(
                "F1231 12:00:00.0 7 a.go:1] cannot use key=\"{secret}\" here\n"
            ))
            .unwrap();
            assert!(
                said.starts_with("cannot use ") && said.contains(HIDDEN) && !said.contains(secret),
                "{said}"
            );
        }
    }
}
