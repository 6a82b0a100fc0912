//! Past these limits a node would boot, and could then take no update.

use super::host::agent_key;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::protocol::offer;
use hybrid_core::protocol::outline::{self, Outline};
use serde_json::json;

/// Settings of fewer bytes are far from either limit, and nearly all are. That spares `render` the measuring.
const SMALL: usize = 32 << 10;
/// For an offer's terms, and for the OS's defaults in an outline.
const ROOM: usize = 16 << 10;

/// Says which limit the node is past, if any.
pub fn excess(settings: &Settings, outline: impl FnOnce() -> Outline) -> Option<&'static str> {
    let size = |(key, value): (&str, &serde_json::Value)| {
        key.len()
            + value
                .as_str()
                .map_or_else(|| value.to_string().len(), str::len)
    };
    if settings.iter().map(size).sum::<usize>() < SMALL {
        return None;
    }
    let (mut others, user_data) = (settings.clone(), agent_key("user-data"));
    others.retain(|key| key != user_data);
    let update = json!([
        settings.decoded(&user_data).expose(),
        others.to_nested().expose()
    ]);
    if format!("{update:#}").len() + ROOM > offer::LARGEST {
        Some(
            "an update for this node would be past the limit of 1 MiB, so `apply` could never change it",
        )
    } else {
        (outline().text().len() + ROOM > outline::LARGEST)
            .then_some("the list of this node's settings and files would be past the limit of 128 KiB, so `apply` could never change it")
    }
}
