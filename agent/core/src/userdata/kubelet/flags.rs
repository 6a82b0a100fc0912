//! Kubelet's flags, recast in the shape of its config file.

use super::table::{Form, ROWS, Row};
use super::{Given, refuse_unknown};
use crate::document::tree::{Element, Value};
use crate::finding::Code;
use crate::userdata::mapper::Mapper;

/// As in kubelet, a flag replaces its config key. Repeated lists and tables add up; of any other
/// flag the last wins. Gives the rows that the flags set.
pub fn read(flags: &Element, given: &mut Given, mapper: &mut Mapper) -> Vec<usize> {
    let mut from_flags = Given::new();
    for (name, element) in named_values(flags, mapper) {
        let row = ROWS
            .iter()
            .position(|row| !name.is_empty() && row.flag == name);
        let Some(row) = row else {
            if name == "hostname-override" {
                let cause =
                    "--hostname-override is refused, since the credentials decide the node's name";
                let remedy = "remove it; under Roles Anywhere, give nodeName";
                mapper
                    .findings
                    .error(Code::BadValue.at(&element.place, cause, remedy));
            } else {
                refuse_unknown(&name, "--", &element, mapper);
            }
            continue;
        };
        let form = ROWS[row].form;
        let value = element.parsed(example(form), |text| recast(form, text, &element));
        let Some(value) = mapper.findings.keep(value) else {
            continue;
        };
        match (
            from_flags.get_mut(&row).map(|earlier| &mut earlier.value),
            value,
        ) {
            (Some(Value::Map(all)), Value::Map(more)) => all.extend(more),
            (Some(Value::List(all)), Value::List(more)) if form != Form::Taints => all.extend(more),
            (_, value) => replace(&mut from_flags, row, element.holding(value), mapper),
        }
    }
    let rows = from_flags.keys().copied().collect();
    for (row, element) in from_flags {
        replace(given, row, element, mapper);
    }
    rows
}

fn replace(given: &mut Given, row: usize, later: Element, mapper: &mut Mapper) {
    let is_lost = |earlier: &Element| {
        !earlier.is_empty() && (earlier.spelling().is_none() || earlier.text() != later.text())
    };
    if let Some(earlier) = given.insert(row, later.clone()).filter(is_lost) {
        let cause = format!("--{} replaces this, as it does in kubelet", ROWS[row].flag);
        mapper
            .findings
            .warn(Code::Overridden.at(&earlier.place, cause, "give it in one place"));
    }
}

/// nodeadm joins the items into one command line, so an item may hold several flags, or half of one.
fn named_values(flags: &Element, mapper: &mut Mapper) -> Vec<(String, Element)> {
    let findings = &mut mapper.findings;
    let mut words = Vec::new();
    for item in flags.items(findings) {
        let split = item.parsed(
            "flags such as --max-pods=64, with every quote closed",
            |text| shlex::split(text).filter(|_| text.len() <= 64 << 10),
        );
        words.extend(
            findings
                .keep(split)
                .into_iter()
                .flatten()
                .map(|word| (word, item)),
        );
    }
    let mut words = words.into_iter().peekable();
    let mut named = Vec::new();
    while let Some((word, item)) = words.next() {
        if !word.starts_with('-') {
            findings.error(item.expected("flags such as --max-pods=64, with no blank in a value"));
            continue;
        }
        let flag = word.trim_start_matches('-');
        let (name, element) = match flag.split_once('=') {
            Some((name, value)) => (name, item.derived(value)),
            None => match words
                .next_if(|(next, _)| !next.starts_with('-') || next.parse::<f64>().is_ok())
            {
                Some((value, _)) => (flag, item.derived(&value)),
                None if is_switch(&flag.replace('_', "-")) => (flag, item.derived("true")),
                None => (flag, item.holding(Value::Null)),
            },
        };
        named.push((name.replace('_', "-"), element));
    }
    named
}

fn is_switch(flag: &str) -> bool {
    let is_fixed_switch = |row: &Row| row.flag == flag && matches!(row.setting, "true" | "false");
    matches!(
        flag,
        "cpu-cfs-quota" | "seccomp-default" | "rotate-server-certificates"
    ) || ROWS.iter().any(is_fixed_switch)
}

fn example(form: Form) -> &'static str {
    match form {
        Form::Table | Form::Switches => "name=value pairs between commas",
        Form::Taints => "taints such as key=value:NoSchedule between commas",
        Form::ReservedMemory => "reservations such as 0:memory=1Gi between semicolons",
        _ => "a value after `=`",
    }
}

fn recast(form: Form, text: &str, at: &Element) -> Option<Value> {
    let items = |separator| {
        text.split(separator)
            .map(str::trim)
            .filter(|item| !item.is_empty())
    };
    let list = |elements: Option<Vec<Element>>| elements.map(Value::List);
    match form {
        Form::List => list(items(',').map(|item| Some(at.derived(item))).collect()),
        Form::Table | Form::Switches => {
            let pair = |item: &str| {
                let (name, value) = item.split_once(['=', '<'])?;
                Some(at.entry(name, at.derived(value).value))
            };
            items(',').map(pair).collect::<Option<_>>().map(Value::Map)
        }
        Form::Taints => {
            let taint = |item: &str| {
                let (rest, effect) = item.rsplit_once(':')?;
                let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
                let fields = [("key", key), ("value", value), ("effect", effect)];
                Some(at.map(fields.map(|(name, text)| (name, at.derived(text)))))
            };
            list(items(',').map(taint).collect())
        }
        Form::ReservedMemory => {
            let reservation = |item: &str| {
                let (numa_node, limits) = item.split_once(':')?;
                let limits = at.holding(recast(Form::Table, limits, at)?);
                Some(at.map([("numaNode", at.derived(numa_node)), ("limits", limits)]))
            };
            list(items(';').map(reservation).collect())
        }
        _ => Some(at.derived(text).value),
    }
}
