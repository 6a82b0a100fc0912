//! The few keys of containerd's TOML for which Bottlerocket has a setting.

use super::mapper::Mapper;
use crate::document::toml;
use crate::document::tree::{Element, Value};
use crate::text::redacted;

const PLUGINS: [&str; 4] = [
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
    "io.containerd.cri.v1.images",
    "io.containerd.transfer.v1.local",
];

/// The last names of keys, each with the value that Bottlerocket gives it or leaves it at.
const UNCHANGED: [(&str, &str); 9] = [
    ("root", "/var/lib/containerd"),
    ("state", "/run/containerd"),
    ("address", "/run/containerd/containerd.sock"),
    ("bin_dir", "/opt/cni/bin"),
    ("conf_dir", "/etc/cni/net.d"),
    ("discard_unpacked_layers", "false"),
    ("enable_selinux", "true"),
    ("runtime_type", "io.containerd.runc.v2"),
    ("SystemdCgroup", "true"),
];

fn is_unchanged(path: &[&str], element: &Element) -> bool {
    // Any other runtime would be one that Bottlerocket lacks.
    let mut runtime = path.iter().skip_while(|name| **name != "runtimes");
    runtime.nth(1).is_none_or(|name| *name == "runc")
        && UNCHANGED
            .iter()
            .any(|(name, value)| path.last() == Some(name) && element.text() == Ok(value))
}

pub fn read(config: &Element, mapper: &mut Mapper) {
    let origin = config.place.to_string();
    let parsed = config.text().and_then(|text| toml::parse(text, &origin));
    if let Some(root) = mapper.findings.keep(parsed) {
        walk(&[], &root, mapper);
    }
}

fn walk(path: &[&str], element: &Element, mapper: &mut Mapper) {
    let in_plugin = match path {
        ["plugins", plugin, rest @ ..] if PLUGINS.contains(plugin) => rest,
        _ => &[],
    };
    let setting = match (in_plugin, &element.value) {
        (["registry"], _) => {
            let cause = "a change to registries or their mirrors restarts the agent itself".into();
            let way_out =
                "set settings.container-registry at first boot, as `hybridctl render` does";
            return mapper.unsupported(element, cause, way_out);
        }
        (_, Value::Map(entries)) => {
            for (key, child) in entries {
                walk(&[path, &[key]].concat(), child, mapper);
            }
            return;
        }
        _ if path == ["version"] || is_unchanged(path, element) => return,
        (["concurrent_layer_fetch_buffer"], _)
            if element.parsed("", |n| n.parse::<u64>().ok()).is_ok() =>
        {
            "concurrent-download-chunk-size".into()
        }
        (["snapshotter"] | ["containerd", "snapshotter"], _) => "snapshotter".into(),
        (
            [
                name @ ("max_container_log_line_size"
                | "max_concurrent_downloads"
                | "max_concurrent_unpacks"
                | "enable_unprivileged_ports"
                | "enable_unprivileged_icmp"),
            ],
            _,
        ) => name.replace('_', "-"),
        _ => {
            let name = redacted(path.last().unwrap_or(&""));
            let cause = format!("Bottlerocket has no setting for containerd's `{name}`");
            return mapper.unsupported(element, cause, "remove it");
        }
    };
    mapper.set(&format!("container-runtime.{setting}"), element);
}
