//! The settings that a pool's machines share, for an OVA that many can read.

use super::documents;
use super::host::agent_key;
use super::node::{Maker, Parts};
use hybrid_core::bottlerocket::public::is_public;
use hybrid_core::bottlerocket::settings::{self, CONTROL_ENABLED, Settings, segments};
use hybrid_core::document::tree::Element;
use hybrid_core::finding::Findings;
use hybrid_core::{check, identity, text};
use serde_json::Value;
use std::collections::BTreeSet;

/// What all of a pool's nodes have.
pub struct Common {
    /// A setting cannot be deleted, so the pool may have only these. `None` if there is no node.
    pub keys: Option<BTreeSet<String>>,
    pub is_ssm: bool,
}

/// `of_a_node` supplies the image and cluster where only sites or nodes say them.
pub fn make(
    maker: &mut Maker,
    mut layer: Element,
    of_a_node: Option<&Element>,
    common: &Common,
) -> Option<Settings> {
    maker.take_os(&mut layer);
    let least = |from: &Element| {
        from.map(
            ["image", "cluster"]
                .into_iter()
                .filter_map(|key| Some((key, from.get(key)?.clone()))),
        )
    };
    let mut completed = of_a_node.map_or_else(|| layer.map([]), least);
    completed.merge(&layer);
    let mut works = |layer: &Element| {
        *maker.findings = Findings::default();
        attempt(maker, layer.clone(), common).filter(|_| maker.findings.errors.is_empty())
    };
    let whole = works(&completed);
    let (None, Some(of_a_node)) = (&whole, of_a_node) else {
        return whole;
    };
    // A part of a pool's layer may mean nothing until its nodes complete it. Their files have it all.
    let mut kept = least(of_a_node);
    for (key, element) in layer.entries(&mut Findings::default()) {
        let mut more = kept.clone();
        more.merge(&layer.map([(&**key, element.clone())]));
        if works(&more).is_some() {
            kept = more;
        }
    }
    works(&kept)
}

/// Takes out what is each node's own, and what a variable gives: that is not known to be public.
pub fn drop_secrets(layer: &mut Element) {
    for key in ["hybrid", "machine", "network", "write_files"] {
        layer.take(key);
    }
    if let Some(mirror) = layer.get_mut("registryMirror") {
        for key in ["username", "password", "passwordFile"] {
            mirror.take(key);
        }
    }
    let public = Vec::from_iter(
        ["image", "cluster", "os"]
            .into_iter()
            .filter_map(|key| Some((key, layer.take(key)?))),
    );
    super::secrets::drop_variables(layer);
    layer.merge(&layer.map(public));
}

fn attempt(maker: &mut Maker, mut layer: Element, common: &Common) -> Option<Settings> {
    // The files that kubelet's options may name have just gone.
    layer.merge(&layer.map([(
        "agent",
        layer.map([("ignore_unsupported", layer.derived("true"))]),
    )]));
    let Parts {
        mut settings,
        documents: [mut node_config, _],
        spec,
        ..
    } = maker.parts(layer, None);
    settings.overlay(&identity::common(&spec?, &settings, None));
    settings.retain(|key| !key.ends_with("/hybrid-credential-provider\""));
    let mut shared = public_part(&settings);
    if common.is_ssm {
        shared.set(CONTROL_ENABLED, true);
    }
    shared.retain(|key| common.keys.as_ref().is_none_or(|keys| keys.contains(key)));

    // A machine that boots with no guestinfo then says what it is waiting for.
    if let Some(spec) = node_config.get_mut("spec") {
        let cluster = spec.take("cluster").map(|cluster| ("cluster", cluster));
        *spec = spec.map(cluster);
    }
    let provider = node_config.map([(
        "iamra",
        node_config.derived(if common.is_ssm { "false" } else { "true" }),
    )]);
    shared.set(
        &agent_key("user-data"),
        text::to_base64(documents::user_data(&[
            node_config.to_json(),
            provider.to_json(),
        ])),
    );
    maker
        .findings
        .absorb(check::settings(&shared, None, &maker.target).findings);
    Some(shared)
}

/// The settings that are known to be no secret. An entry such as a container goes in whole or not at all.
fn public_part(all: &Settings) -> Settings {
    let entry_of = |key: &str| match segments(key)[..] {
        [
            "kubernetes",
            table @ ("static-pods" | "credential-providers"),
            name,
            _,
            ..,
        ] => settings::key(&format!("kubernetes.{table}"), name),
        [
            table @ ("host-containers" | "bootstrap-containers" | "bootstrap-commands"),
            name,
            _,
        ] => settings::key(table, name),
        _ => key.into(),
    };
    let is_withheld = |(key, value): &(&str, &Value)| {
        !is_public(key, value) || value.to_string().contains(super::secrets::STAND_IN_DOMAIN)
    };
    let withheld =
        BTreeSet::from_iter(all.iter().filter(is_withheld).map(|(key, _)| entry_of(key)));
    let mut public = all.clone();
    public.retain(|key| !withheld.contains(&entry_of(key)));
    public
}
