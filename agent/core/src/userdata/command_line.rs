//! The two command lines of AWS's bootstrap container. They are parsed and never run.

use super::Draft;
use super::script::{Statement, statements};
use super::write_files::Entry;
use crate::document::tree::{Element, Place, Value};
use crate::finding::{Code, Finding, Findings};
use crate::spec::activation::Activation;
use crate::spec::{PairPaths, Provider};

const SSM: &str = "eks-hybrid-ssm-setup";
const ROLES_ANYWHERE: &str = "eks-hybrid-iam-ra-setup";
const POD_IDENTITY: &str = "--enable-credentials-file";
const SSM_FLAGS: [&str; 4] = [
    "--activation-id",
    "--activation-code",
    "--region",
    POD_IDENTITY,
];
const ROLES_ANYWHERE_FLAGS: [&str; 4] = ["--certificate", "--key", "--dry-run", POD_IDENTITY];
const MAX_BYTES: usize = 64 << 10;

/// The text from the command on, if only harmless lines come before it.
pub fn find(text: &str) -> Option<&str> {
    let harmless = statements(text).take_while(Statement::is_harmless);
    let rest = text[harmless.map(|statement| statement.text.len()).sum()..].trim_start();
    let rest = rest.strip_prefix("exec ").unwrap_or(rest);
    let program = rest.split_whitespace().next()?.rsplit('/').next()?;
    [SSM, ROLES_ANYWHERE].contains(&program).then_some(rest)
}

/// An earlier release took any line that starts with `set -`, so this is no error.
pub fn warn_of_unrun(script: &str, origin: &str, findings: &mut Findings) {
    if statements(script).any(|statement| statement.is_harmless() && statement.has_operator) {
        let cause = "more follows `set` on its line, and the agent runs none of that";
        findings.warn(Code::NoEffect.at(origin, cause, "remove it"));
    }
}

pub fn read(command: &str, origin: &str, draft: &mut Draft) -> Result<(), Finding> {
    let (program, flags) = parse(command, origin)?;
    let findings = &mut draft.findings;
    draft.spec.options.pod_identity |= flags.flag(POD_IDENTITY, findings).unwrap_or(false);
    if program.ends_with(SSM) {
        flags.allow_keys(&SSM_FLAGS, findings);
        let [id, code, region, _] = SSM_FLAGS.map(|flag| flags.require(flag));
        draft.spec.activation = Activation::read([id, code, region], findings);
        draft.choose(Provider::Ssm, SSM, &flags.place);
        return Ok(());
    }
    flags.allow_keys(&ROLES_ANYWHERE_FLAGS, findings);
    if flags.flag("--dry-run", findings) == Some(true) {
        let remedy = "remove --dry-run, and try the file with `hybridctl check`";
        findings.error(Code::Unsupported.at(&flags.place, "the agent has no dry run", remedy));
    }
    let paths = PairPaths::default();
    for (flag, path) in [("--certificate", paths.certificate), ("--key", paths.key)] {
        if let Some(element) = findings.keep(flags.require(flag)) {
            draft.files.listed.push((false, path, Entry::of(element)));
        }
    }
    draft.choose(Provider::RolesAnywhere, ROLES_ANYWHERE, &flags.place);
    Ok(())
}

/// The program, and its flags as a map.
fn parse(command: &str, origin: &str) -> Result<(String, Element), Finding> {
    if command.len() > MAX_BYTES {
        let cause = "the command is past the limit of 64 KiB";
        return Err(Code::Limit.at(origin, cause, "shorten it"));
    }
    let refuse = |cause| {
        let remedy =
            "give one command, with each value written out and in quotes: no shell runs it";
        Code::BadCommand.at(origin, cause, remedy)
    };
    let others = statements(command)
        .filter(|statement| !statement.is_harmless() && statement.text.trim() != "exit 0");
    let lines = Vec::from_iter(
        others
            .flat_map(|statement| statement.text.lines())
            .map(str::trim_end),
    );
    let words = shlex::split(&lines.join("\n")).ok_or_else(|| refuse("a quote is not closed"))?;
    let mut words = words.into_iter().filter(|word| !word.is_empty()).peekable();
    let program = words.next().unwrap_or_default();
    let root = Element::empty(Place::root(origin));
    let is_flag = |word: &str| word.starts_with("--") && !word.starts_with("---");
    let mut flags = Vec::new();
    while let Some(word) = words.next() {
        // No real activation or region has one of these.
        let has_operator =
            |word: &String| program.ends_with(SSM) && word.contains([';', '&', '|', '<', '>']);
        if !is_flag(&word) || has_operator(&word) || words.peek().is_some_and(has_operator) {
            return Err(refuse("there is more here than the command and its flags"));
        }
        let (name, value) = match word.split_once('=') {
            Some((name, value)) => (name, value.into()),
            None => (
                &*word,
                words
                    .next_if(|next| !is_flag(next))
                    .unwrap_or("true".into()),
            ),
        };

        // As in the scripts, the last of a repeated flag wins, and a map's first entry is found.
        flags.push(root.entry(name, root.derived(&value).value));
    }
    flags.reverse();
    Ok((program, root.holding(Value::Map(flags))))
}
