//! The settings that are known to be no secret. All others are taken for secrets.

use super::model;
use super::settings::{comparable, items, segments};
use crate::text;
use serde_json::Value;

pub fn is_public(key: &str, value: &Value) -> bool {
    match &segments(key)[..] {
        ["aws", "profile" | "region"]
        | ["boot" | "kernel" | "kubelet-device-plugins" | "motd", ..]
        | ["bootstrap-containers" | "host-containers", _, "source"]
        | [
            "kubernetes",
            "allowed-unsafe-sysctls"
            | "cluster-certificate"
            | "cluster-domain"
            | "cluster-name"
            | "node-labels"
            | "node-taints"
            | "reserved-cpus"
            | "container-runtime-endpoint"
            | "pod-infra-container-image",
            ..,
        ]
        | ["kubernetes", "credential-providers", _, "image-patterns"]
        | ["metrics", "service-checks"]
        | ["network", "no-proxy"]
        | ["ntp", _]
        | ["pki", _, "data"]
        | ["updates", "version-lock"] => true,
        ["container-registry", "mirrors", ..]
        | ["kubernetes", "api-server"]
        | ["metrics", "metrics-url"]
        | ["network", "https-proxy"]
        | ["updates", "metadata-base-url" | "targets-base-url"] => !has_login(value),
        ["bootstrap-commands", _, "commands"] => {
            items(value).all(|command| command[1] == "ephemeral-storage")
        }
        ["host-containers", "admin", "user-data"] => {
            has_only_public_keys(&comparable(value).concat())
        }
        path => model::has_plain_type(path),
    }
}

/// Whether the value is to be kept out of logs. Of a key that the model lacks, nothing is known.
pub fn is_secret(key: &str, value: &Value) -> bool {
    match &segments(key)[..] {
        // Neither belongs in a pool's file or a plan, and neither is a secret.
        ["image-verifier-plugins", ..] | ["kubernetes", "provider-id"] => false,
        path => model::has_key(path) && !is_public(key, value),
    }
}

/// Before a URL's host, or as a token in its query.
pub fn has_login(urls: &Value) -> bool {
    urls.to_string().contains(['@', '?'])
}

fn has_only_public_keys(user_data: &str) -> bool {
    let given: Value =
        serde_json::from_slice(&text::from_strict_base64(user_data).unwrap_or_default())
            .unwrap_or_default();
    let keys = &given["ssh"]["authorized-keys"];
    given == serde_json::json!({"ssh": {"authorized-keys": keys}})
        && items(keys).all(|key| key.as_str().is_some_and(|key| key.contains(" AAAA")))
}
