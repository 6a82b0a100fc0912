//! Settings, as a VM reads them at its first boot.

use super::layout::HEADER;
use flate2::{Compression, write::GzEncoder};
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::document::layers;
use hybrid_core::text;
use std::collections::BTreeMap;
use std::io::Write;

/// The value of `guestinfo.userdata.encoding` for what [`encode`] gives.
pub const ENCODING: &str = "gzip+base64";

pub fn to_toml(settings: &Settings) -> anyhow::Result<String> {
    let nested = BTreeMap::from([("settings", settings.to_nested().into_exposed())]);
    Ok(format!("{HEADER}{}", toml::to_string(&nested)?))
}

pub fn encode(node: &str, toml: &str) -> anyhow::Result<String> {
    anyhow::ensure!(
        toml.len() <= layers::MAX_BYTES,
        "{node}'s settings are past Bottlerocket's limit of 2 MiB"
    );
    let mut gzip = GzEncoder::new(Vec::new(), Compression::default());
    gzip.write_all(toml.as_bytes())?;
    Ok(text::to_base64(gzip.finish()?))
}
