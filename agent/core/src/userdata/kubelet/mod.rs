//! A NodeConfig's kubelet `config` and `flags` as Bottlerocket settings.

mod flags;
mod table;

pub use table::{Form, ROWS, Row};

use super::node_config::Mapper;
use crate::bottlerocket::path::HostPath;
use crate::bottlerocket::settings::{self, LABELS, PROVIDER_ID};
use crate::document::tree::{Node, Value};
use crate::document::yaml;
use crate::finding::{Finding, Findings};
use crate::identity;
use crate::spec::Provider;
use crate::text::{self, nearest, shown};
use std::collections::BTreeMap;

/// Values by their row in the table.
type Given = BTreeMap<usize, Node>;

pub(super) fn read(config: Option<&Node>, flags: Option<&Node>, mapper: &mut Mapper) {
    let mut given = Given::new();
    if let Some(config) = config {
        read_config("", config, &mut given, mapper);
    }
    if let Some(flags) = flags {
        flags::read(flags, &mut given, mapper);
    }
    for (row, node) in given {
        let mapped = map(&ROWS[row], &node, mapper);
        mapper.draft.findings.keep(mapped);
    }
}

fn read_config(prefix: &str, table: &Node, given: &mut Given, mapper: &mut Mapper) {
    for (key, node) in table.entries(&mut mapper.draft.findings) {
        let dotted = format!("{prefix}{key}");
        let below = format!("{dotted}.");
        if node.is_empty() {
            continue;
        } else if let Some(row) = ROWS
            .iter()
            .position(|row| !key.is_empty() && row.0 == dotted)
        {
            given.insert(row, node.clone());
        } else if ROWS.iter().any(|row| row.0.starts_with(&below)) {
            read_config(&below, node, given, mapper);
        } else {
            refuse_unknown(&dotted, "", ROWS.iter().map(|row| row.0), node, mapper);
        }
    }
}

fn refuse_unknown<'a>(
    name: &str,
    dashes: &str,
    known: impl Iterator<Item = &'a str>,
    node: &Node,
    mapper: &mut Mapper,
) {
    let cause = format!(
        "Bottlerocket has no setting for kubelet's {dashes}{}",
        shown(name)
    );
    // A longer name is another of kubelet's many options, not a typo.
    let way_out = match nearest(
        name,
        known.filter(|known| known.len().abs_diff(name.len()) < 3),
    ) {
        Some(known) => format!("remove it, or did you mean {dashes}{known}?"),
        None => "remove it".into(),
    };
    mapper.unsupported(node, cause, &way_out);
}

fn map(Row(_, _, form, setting): &Row, node: &Node, mapper: &mut Mapper) -> Result<(), Finding> {
    let key = settings::key("kubernetes", setting);
    let findings = &mut mapper.draft.findings;
    let value = match form {
        Form::Fixed => {
            let only = match &node.value {
                Value::List(items) if items.len() == 1 => &items[0],
                _ => node,
            };
            if !setting.split('|').any(|fixed| only.text() == Ok(fixed)) {
                let fixed = setting.split('|').next().unwrap_or_default();
                mapper.unsupported(
                    node,
                    format!("Bottlerocket fixes this at {fixed}"),
                    "remove it",
                );
            }
            return Ok(());
        }
        _ if key == PROVIDER_ID && mapper.draft.spec.provider == Provider::Ssm => {
            let cause = "under SSM the provider ID is made from the mi- ID".into();
            mapper.unsupported(node, cause, "remove it");
            return Ok(());
        }
        Form::Table if key == LABELS => {
            without_own_labels(node, mapper.draft.spec.provider, findings)
        }
        Form::Plain | Form::List | Form::Table => node.value.clone(),
        Form::Taints => taints(node, findings)?,
        Form::Switches => switches(node, findings),
        Form::ReservedMemory => reserved_memory(node, findings)?,
        Form::File | Form::CredentialProviders => {
            let path = HostPath::at(node)?;
            // Taken, not copied: the host renders the file itself from the setting.
            let Some(entry) = mapper.draft.files.by_path.remove(&path) else {
                let cause =
                    "Bottlerocket takes this file's content, and write_files does not have it"
                        .into();
                mapper.unsupported(node, cause, &format!("add a write_files entry for {path}"));
                return Ok(());
            };
            let content = entry.content.unwrap_or_default();
            match form {
                Form::File => node.derived(&text::to_base64(content)).value,
                _ => credential_providers(&content, &entry.place.to_string(), mapper)?,
            }
        }
    };
    mapper.set(&key, &node.holding(value));
    Ok(())
}

fn without_own_labels(labels: &Node, provider: Provider, findings: &mut Findings) -> Value {
    let mut kept = labels.entries(findings).to_vec();
    kept.retain(|(key, node)| {
        let own = identity::hybrid_labels(provider)
            .into_iter()
            .find(|(own, _)| own == key);
        if let Some((_, value)) = own.filter(|(_, value)| node.text() != Ok(value)) {
            let cause = format!("the agent sets this label to {value}");
            findings.warn(node.finding("overridden", cause, "remove it"));
        }
        own.is_none()
    });
    Value::Map(kept)
}

fn taints(list: &Node, findings: &mut Findings) -> Result<Value, Finding> {
    let mut by_key: BTreeMap<&str, Vec<Node>> = BTreeMap::new();
    for taint in list.items(findings) {
        taint.allow_keys(&["key", "value", "effect", "timeAdded"], findings);
        let value = taint.get("value").map_or(Ok(""), Node::text)?;
        let effect = taint.require("effect")?.text()?;
        let key = taint.require("key")?.text()?;
        by_key
            .entry(key)
            .or_default()
            .push(taint.derived(&format!("{value}:{effect}")));
    }
    let entry = |(key, values): (&str, _)| {
        let place = list.place.key(key, None);
        (
            key.to_owned(),
            Node {
                place,
                value: Value::List(values),
            },
        )
    };
    Ok(Value::Map(by_key.into_iter().map(entry).collect()))
}

fn switches(table: &Node, findings: &mut Findings) -> Value {
    let entries = table.entries(findings).iter();
    let last: BTreeMap<&String, &Node> = entries.map(|(name, node)| (name, node)).collect();
    let on = last
        .into_iter()
        .filter(|(_, node)| findings.keep(node.boolean()) == Some(true));
    Value::List(on.map(|(name, node)| node.derived(name)).collect())
}

fn reserved_memory(list: &Node, findings: &mut Findings) -> Result<Value, Finding> {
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
    for document in yaml::parse(&text, origin, &mut mapper.draft.allowance)? {
        for provider in document
            .require("providers")?
            .items(&mut mapper.draft.findings)
        {
            let mut fields = vec![("enabled".into(), provider.derived("true"))];
            for (key, node) in provider.entries(&mut mapper.draft.findings) {
                match key.as_str() {
                    _ if node.is_empty() => {}
                    "name" | "apiVersion" => {}
                    "matchImages" => fields.push(("image-patterns".into(), node.clone())),
                    "defaultCacheDuration" => fields.push(("cache-duration".into(), node.clone())),
                    "env" => fields.push((
                        "environment".into(),
                        environment(node, &mut mapper.draft.findings)?,
                    )),
                    _ => mapper.unsupported(
                        node,
                        "Bottlerocket has no setting for this".into(),
                        "remove it",
                    ),
                }
            }
            providers.push((
                provider.require("name")?.text()?.into(),
                provider.holding(Value::Map(fields)),
            ));
        }
    }
    Ok(Value::Map(providers))
}

fn environment(list: &Node, findings: &mut Findings) -> Result<Node, Finding> {
    let variable = |item: &Node| {
        Ok((
            item.require("name")?.text()?.into(),
            item.require("value")?.clone(),
        ))
    };
    let variables = list.items(findings).iter().map(variable);
    Ok(list.holding(Value::Map(variables.collect::<Result<_, Finding>>()?)))
}
