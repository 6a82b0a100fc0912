//! The few keys of containerd's TOML for which Bottlerocket has a setting.

use super::node_config::Mapper;
use crate::document::toml;
use crate::document::tree::{Node, Value};
use crate::text::shown;

const PLUGINS: [&str; 4] = [
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
    "io.containerd.cri.v1.images",
    "io.containerd.transfer.v1.local",
];

pub fn read(config: &Node, mapper: &mut Mapper) {
    let origin = config.place.to_string();
    let parsed = config.text().and_then(|text| toml::parse(text, &origin));
    if let Some(root) = mapper.draft.findings.keep(parsed) {
        walk(&[], &root, mapper);
    }
}

fn walk(path: &[&str], node: &Node, mapper: &mut Mapper) {
    let in_plugin = match path {
        ["plugins", plugin, rest @ ..] if PLUGINS.contains(plugin) => rest,
        _ => &[],
    };
    let setting = match (in_plugin, &node.value) {
        (["registry"], _) => {
            let cause = "a change to registries or their mirrors restarts the agent itself".into();
            let way_out =
                "set settings.container-registry at first boot, as `hybridctl render` does";
            return mapper.unsupported(node, cause, way_out);
        }
        (_, Value::Map(entries)) => {
            for (key, child) in entries {
                walk(&[path, &[key]].concat(), child, mapper);
            }
            return;
        }
        _ if path == ["version"] => return,
        (["concurrent_layer_fetch_buffer"], _)
            if node.parsed("", |n| n.parse::<u64>().ok()).is_ok() =>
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
            let name = shown(path.last().unwrap_or(&""));
            let cause = format!("Bottlerocket has no setting for containerd's `{name}`");
            return mapper.unsupported(node, cause, "remove it");
        }
    };
    mapper.set(&format!("container-runtime.{setting}"), node);
}
