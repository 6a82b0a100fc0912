//! Where the host would pull an image from.

use crate::bottlerocket::settings::{Settings, comparable, items};
use crate::finding::{Code, Finding};

/// The mirrors' URLs, then the registry's own, which containerd falls back on.
pub fn urls(image: &str, live: &Settings) -> Vec<String> {
    let registry = host(image);
    let mirrors = live
        .get("container-registry.mirrors")
        .into_iter()
        .flat_map(items);
    let mirrors =
        mirrors.filter(|mirror| mirror["registry"] == registry || mirror["registry"] == "*");
    let own = if registry == "docker.io" {
        "registry-1.docker.io"
    } else {
        registry
    };
    let url = |endpoint: String| {
        let scheme = if endpoint.contains("://") {
            ""
        } else {
            "https://"
        };
        format!(
            "{scheme}{}/v2/",
            endpoint.trim_end_matches('/').trim_end_matches("/v2")
        )
    };
    mirrors
        .flat_map(|mirror| comparable(&mirror["endpoint"]))
        .chain([own.into()])
        .map(url)
        .collect()
}

pub fn host(image: &str) -> &str {
    let first = image.split_once('/').map(|(first, _)| first);
    first
        .filter(|first| first.contains(['.', ':']) || *first == "localhost")
        .unwrap_or("docker.io")
}

/// A finding if the image that `key` names is in private ECR.
pub fn private_ecr(live: &Settings, key: &str) -> Option<Finding> {
    let registry = host(live.text(key)?);
    let cause = "a pull from private ECR needs the AWS credentials \
                 that the agent and control have yet to supply";
    let remedy = "use public.ecr.aws or a registry of your own";
    (registry.contains(".dkr.ecr") || registry.contains(".dkr-ecr"))
        .then(|| Code::PrivateEcr.at(format!("settings.{key}"), cause, remedy))
}
