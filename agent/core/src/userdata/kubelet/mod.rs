//! A NodeConfig's kubelet `config` and `flags` as Bottlerocket settings.

mod flags;
mod table;

pub use table::{Form, ROWS, Row};

use super::mapper::Mapper;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{self, LABELS, PROVIDER_ID};
use crate::document::tree::{Element, Value};
use crate::document::yaml;
use crate::finding::{Code, Finding, Findings};
use crate::identity;
use crate::spec::Provider;
use crate::text::{self, nearest, redacted};
use jiff::SignedDuration;
use std::collections::BTreeMap;

/// Values by their row in the table.
type Given = BTreeMap<usize, Element>;

pub(super) fn read(config: Option<&Element>, flags: Option<&Element>, mapper: &mut Mapper) {
    let mut given = Given::new();
    if let Some(config) = config {
        read_config("", config, &mut given, mapper);
    }
    let by_flag = flags.map_or(Vec::new(), |flags| flags::read(flags, &mut given, mapper));
    for (row, element) in given {
        let mapped = map(&ROWS[row], &element, mapper);
        mapper.findings.keep(mapped);
    }
    if !by_flag.iter().any(|row| ROWS[*row].flag == "eviction-hard") {
        add_default_thresholds(mapper);
    }
}

/// The name in a NodeConfig of the option that this setting, or its table, comes from.
pub fn option_of(key: &str) -> Option<String> {
    let name = key.strip_prefix("kubernetes.")?.split('.').next()?;
    let row = ROWS
        .iter()
        .find(|row| row.form != Form::Fixed && row.setting == name)?;
    Some(match row.config_key {
        "" => format!("--{}", row.flag),
        option => option.into(),
    })
}

/// nodeadm merges `evictionHard` over these, and kubelet has no default for a signal that is left out.
fn add_default_thresholds(mapper: &mut Mapper) {
    const DEFAULTS: [(&str, &str); 3] = [
        ("memory.available", "100Mi"),
        ("nodefs.available", "10%"),
        ("nodefs.inodesFree", "5%"),
    ];
    let table = "kubernetes.eviction-hard";
    if mapper.mapped.table(table).next().is_none() {
        return;
    }
    for (signal, default) in DEFAULTS {
        let key = settings::key(table, signal);
        // A threshold that the operator gave as a setting is theirs.
        let is_free = mapper
            .context
            .settings
            .text(&key)
            .is_none_or(|live| live == default);
        if is_free && !mapper.mapped.has(&key) {
            mapper.mapped.set(&key, default);
        }
    }
}

/// Whether kubelet would read the element as the fixed value.
fn is_same(element: &Element, fixed: &str) -> bool {
    let time = |text: &str| text.parse::<SignedDuration>().ok();
    element.text().is_ok_and(|text| {
        text == fixed
            || (time(fixed).is_some() && time(text) == time(fixed))
            || fixed
                .parse()
                .is_ok_and(|switch| element.boolean() == Ok(switch))
    })
}

fn read_config(prefix: &str, table: &Element, given: &mut Given, mapper: &mut Mapper) {
    for (key, element) in table.entries(&mut mapper.findings) {
        let dotted = format!("{prefix}{key}");
        let below = format!("{dotted}.");
        if element.is_empty() {
            continue;
        } else if let Some(row) = ROWS
            .iter()
            .position(|row| !key.is_empty() && row.config_key == dotted)
        {
            given.insert(row, element.clone());
        } else if ROWS.iter().any(|row| row.config_key.starts_with(&below)) {
            read_config(&below, element, given, mapper);
        } else {
            refuse_unknown(&dotted, "", element, mapper);
        }
    }
}

fn refuse_unknown(name: &str, dashes: &str, element: &Element, mapper: &mut Mapper) {
    let known = ROWS.iter().map(|row| match dashes {
        "" => row.config_key,
        _ => row.flag,
    });
    let cause = format!(
        "Bottlerocket has no setting for kubelet's {dashes}{}",
        redacted(name)
    );
    // A longer name is another of kubelet's many options, not a typo.
    let way_out = match nearest(
        name,
        known.filter(|known| known.len().abs_diff(name.len()) < 3),
    ) {
        Some(known) => format!("remove it, or did you mean {dashes}{known}?"),
        None => "remove it".into(),
    };
    mapper.unsupported(element, cause, &way_out);
}

fn map(row: &Row, element: &Element, mapper: &mut Mapper) -> Result<(), Finding> {
    let (form, setting) = (row.form, row.setting);
    let key = settings::key("kubernetes", setting);
    let (provider, findings) = (mapper.spec.provider, &mut mapper.findings);
    let value = match form {
        Form::Fixed => {
            let only = match &element.value {
                Value::List(items) if items.len() == 1 => &items[0],
                _ => element,
            };
            if !setting.split('|').any(|fixed| is_same(only, fixed)) {
                let fixed = setting.split('|').next().unwrap_or_default();
                let option = match (row.config_key, row.flag) {
                    (key, "") => key.into(),
                    ("", flag) => format!("--{flag}"),
                    (key, flag) => format!("{key} (--{flag})"),
                };
                let cause = format!("Bottlerocket fixes kubelet's {option} at {fixed}");
                mapper.unsupported(element, cause, "remove it");
            }
            return Ok(());
        }
        _ if key == PROVIDER_ID && provider == Provider::Ssm => {
            let cause = "under SSM the provider ID is made from the mi- ID".into();
            mapper.unsupported(element, cause, "remove it");
            return Ok(());
        }
        Form::Table if key == LABELS => without_own_labels(element, provider, findings),
        Form::Plain | Form::List | Form::Table => element.value.clone(),
        Form::Taints => taints(element, findings)?,
        Form::Switches => switches(element, findings),
        Form::ReservedMemory => reserved_memory(element, findings)?,
        Form::File | Form::CredentialProviders => {
            let path = HostPath::at(element)?;
            // Taken, not copied: the host renders the file itself from the setting.
            let Some(entry) = mapper.files.by_path.remove(&path) else {
                let cause =
                    "Bottlerocket takes this file's content, and write_files does not have it"
                        .into();
                mapper.unsupported(
                    element,
                    cause,
                    &format!("add a write_files entry for {path}"),
                );
                return Ok(());
            };
            let content = entry.content.unwrap_or_default();
            match form {
                Form::File => element.derived(&text::to_base64(content)).value,
                _ => credential_providers(&content, &entry.place.to_string(), mapper)?,
            }
        }
    };
    mapper.set(&key, &element.holding(value));
    Ok(())
}

fn without_own_labels(labels: &Element, provider: Provider, findings: &mut Findings) -> Value {
    let mut kept = labels.entries(findings).to_vec();
    kept.retain(|(key, element)| {
        let own = identity::hybrid_labels(provider)
            .into_iter()
            .find(|(own, _)| own == key);
        if let Some((_, value)) = own.filter(|(_, value)| element.text() != Ok(value)) {
            let cause = format!("the agent sets this label to {value}");
            findings.warn(Code::Overridden.at(&element.place, cause, "remove it"));
        }
        own.is_none()
    });
    Value::Map(kept)
}

fn taints(list: &Element, findings: &mut Findings) -> Result<Value, Finding> {
    let mut by_key: BTreeMap<&str, Vec<Element>> = BTreeMap::new();
    for taint in list.items(findings) {
        taint.allow_keys(&["key", "value", "effect", "timeAdded"], findings);
        let value = taint.get("value").map_or(Ok(""), Element::text)?;
        let effect = taint.require("effect")?.text()?;
        let key = taint.require("key")?.text()?;
        let (taints, text) = (by_key.entry(key).or_default(), format!("{value}:{effect}"));
        // Kubelet exits on a repeated taint. A fourth one for a key is refused whatever it is.
        if !taints
            .iter()
            .take(3)
            .any(|earlier| earlier.text() == Ok(&text))
        {
            taints.push(taint.derived(&text));
        }
    }
    let entry = |(key, values)| list.entry(key, Value::List(values));
    Ok(Value::Map(by_key.into_iter().map(entry).collect()))
}

fn switches(table: &Element, findings: &mut Findings) -> Value {
    let entries = table.entries(findings).iter();
    let last: BTreeMap<&String, &Element> =
        entries.map(|(name, element)| (name, element)).collect();
    let on = last
        .into_iter()
        .filter(|(_, element)| findings.keep(element.boolean()) == Some(true));
    Value::List(on.map(|(name, element)| element.derived(name)).collect())
}

fn reserved_memory(list: &Element, findings: &mut Findings) -> Result<Value, Finding> {
    let mut by_numa_node = Vec::new();
    for item in list.items(findings) {
        item.allow_keys(&["numaNode", "limits"], findings);
        let mut limits = item.require("limits")?.entries(findings).to_vec();
        limits.push(("enabled".into(), item.derived("true")));
        by_numa_node.push((
            item.require("numaNode")?.text()?.into(),
            item.holding(Value::Map(limits)),
        ));
    }
    Ok(Value::Map(by_numa_node))
}

fn credential_providers(file: &[u8], origin: &str, mapper: &mut Mapper) -> Result<Value, Finding> {
    let text = text::decode(file).ok_or_else(|| text::not_text(origin))?;
    let mut providers = Vec::new();
    for document in yaml::parse(&text, origin, &mut mapper.allowance)? {
        for provider in document.require("providers")?.items(&mut mapper.findings) {
            let mut fields = vec![("enabled".into(), provider.derived("true"))];
            for (key, element) in provider.entries(&mut mapper.findings) {
                match key.as_str() {
                    _ if element.is_empty() => {}
                    "name" | "apiVersion" => {}
                    "matchImages" => fields.push(("image-patterns".into(), element.clone())),
                    "defaultCacheDuration" => {
                        fields.push(("cache-duration".into(), element.clone()))
                    }
                    "env" => {
                        let variables = environment(element, &mut mapper.findings)?;
                        fields.push(("environment".into(), variables));
                    }
                    _ => {
                        let cause = "Bottlerocket has no setting for this";
                        mapper.unsupported(element, cause.into(), "remove it");
                    }
                }
            }
            let name = provider.require("name")?.text()?;
            providers.push((name.into(), provider.holding(Value::Map(fields))));
        }
    }
    Ok(Value::Map(providers))
}

fn environment(list: &Element, findings: &mut Findings) -> Result<Element, Finding> {
    let variable = |item: &Element| {
        Ok((
            item.require("name")?.text()?.into(),
            item.require("value")?.clone(),
        ))
    };
    let variables = list.items(findings).iter().map(variable);
    Ok(list.holding(Value::Map(variables.collect::<Result<_, Finding>>()?)))
}
