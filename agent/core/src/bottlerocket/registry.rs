//! Where the host would pull an image from.

use crate::bottlerocket::settings::{Settings, comparable, items};
use crate::finding::{Code, Finding};
use crate::names::made_of;
use crate::text;
use std::collections::BTreeSet;

pub const MIRRORS: &str = "container-registry.mirrors";
pub const LOGINS: &str = "container-registry.credentials";
pub const LOGINS_ALIAS: &str = "container-registry.creds";
/// Where Bottlerocket's own containers come from.
pub const DEFAULT_REGISTRY: &str = "public.ecr.aws";

pub struct Mirror<'a> {
    pub registry: &'a str,
    pub endpoints: Vec<String>,
}

/// From a list of tables, or from the older table of registries.
pub fn mirrors(known: &Settings) -> Vec<Mirror<'_>> {
    let listed = known.get(MIRRORS).into_iter().flat_map(items);
    let listed =
        listed.filter_map(|entry| Some((entry["registry"].as_str()?, entry.get("endpoint")?)));
    let mirror = |(registry, endpoints)| Mirror {
        registry,
        endpoints: comparable(endpoints),
    };
    listed.chain(known.table(MIRRORS)).map(mirror).collect()
}

/// An endpoint's scheme and host, and its path.
pub fn split_path(endpoint: &str) -> (&str, &str) {
    let host_at = endpoint.find("://").map_or(0, |at| at + 3);
    let path_at = endpoint[host_at..].find('/').map(|at| host_at + at);
    endpoint.split_at(path_at.unwrap_or(endpoint.len()))
}

/// With its port, and without any login.
pub fn endpoint_host(endpoint: &str) -> &str {
    let (origin, _) = split_path(endpoint);
    origin.rsplit(['/', '@']).next().unwrap_or(origin)
}

/// The host adds the API's root, `/v2`, only to an endpoint with no path at all.
pub fn reaches_the_api(endpoint: &str) -> bool {
    let (_, path) = split_path(endpoint);
    path.is_empty() || path.split('/').any(|name| name == "v2")
}

/// The host that answers for a registry.
pub fn served_by(registry: &str) -> &str {
    match registry {
        "docker.io" => "registry-1.docker.io",
        other => other,
    }
}

/// The API's root at each mirror that a pull can use, and then at the image's own registry.
pub fn usable_urls(image: &str, live: &Settings) -> Vec<String> {
    let registry = host(image);
    let mirrors = mirrors(live)
        .into_iter()
        .filter(|mirror| [registry, "*"].contains(&mirror.registry));
    let url = |endpoint: String| {
        let scheme = if endpoint.contains("://") {
            ""
        } else {
            "https://"
        };
        let (origin, path) = split_path(&endpoint);
        let before_root = path
            .split('/')
            .filter(|name| !name.is_empty())
            .take_while(|name| *name != "v2");
        let path = String::from_iter(before_root.flat_map(|name| ["/", name]));
        format!("{scheme}{origin}{path}/v2/")
    };
    mirrors
        .flat_map(|mirror| mirror.endpoints)
        .filter(|endpoint| reaches_the_api(endpoint))
        .chain([served_by(registry).into()])
        .map(url)
        .collect()
}

fn named_host(image: &str) -> Option<&str> {
    let (first, _) = image.split_once('/')?;
    (first.contains(['.', ':']) || first == "localhost").then_some(first)
}

pub fn host(image: &str) -> &str {
    named_host(image).unwrap_or("docker.io")
}

/// An image's name in its registry, its tag and its digest.
pub fn parts(image: &str) -> (&str, Option<&str>, Option<&str>) {
    let rest = &image[named_host(image).map_or(0, |registry| registry.len() + 1)..];
    let (named, digest) = text::split_off(rest, '@');
    let tagged = named.rsplit_once(':');
    let (name, tag) = tagged.map_or((named, None), |(name, tag)| (name, Some(tag)));
    (name, tag, digest)
}

/// Unlike Docker, host-ctr fills in no part of an image's name.
pub fn why_not_pulled(image: &str) -> Option<&'static str> {
    if image.contains("://") {
        return Some("an image's name has no https:// before it");
    }
    if named_host(image).is_none() {
        return Some("this names no registry, and Bottlerocket does not assume docker.io");
    }
    let (name, tag, digest) = parts(image);
    if tag.or(digest).is_none() {
        return Some("this has no tag or digest, and Bottlerocket does not assume `latest`");
    }
    let is_digest = |digest: &str| {
        digest
            .split_once(':')
            .is_some_and(|(_, hash)| hash.len() >= 64 && hex::decode(hash).is_ok())
    };
    let is_sound = name.split('/').all(|part| made_of(part, "._-:", 1..=255))
        && name == name.to_lowercase()
        && tag.is_none_or(|tag| made_of(tag, "._-", 1..=128))
        && digest.is_none_or(is_digest);
    (!is_sound).then_some("no registry takes this name, tag or digest; a name is in lower case")
}

/// The registries of the images that host-ctr pulls.
pub fn of_host_containers(known: &Settings) -> BTreeSet<&str> {
    let containers = known
        .entries("host-containers")
        .into_iter()
        .chain(known.entries("bootstrap-containers"));
    let registry = |entry| {
        known
            .text(&format!("{entry}.source"))
            .map_or(DEFAULT_REGISTRY, host)
    };
    containers.map(registry).collect()
}

pub fn is_private_ecr(registry: &str) -> bool {
    registry.contains(".dkr.ecr") || registry.contains(".dkr-ecr")
}

/// A finding if the image that `key` names is in private ECR.
pub fn private_ecr(live: &Settings, key: &str) -> Option<Finding> {
    let cause = "a pull from private ECR needs the AWS credentials \
                 that the agent and control have yet to supply";
    let remedy = "use public.ecr.aws or a registry of your own";
    is_private_ecr(host(live.text(key)?))
        .then(|| Code::PrivateEcr.at(format!("settings.{key}"), cause, remedy))
}
