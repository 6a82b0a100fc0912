//! Mirrors and logins, as host-ctr and containerd use them.

use super::Review;
use crate::bottlerocket::host::Version;
use crate::bottlerocket::registry::{self, LOGINS, LOGINS_ALIAS, MIRRORS, Mirror};
use crate::bottlerocket::settings::items;
use crate::finding::Code;
use crate::text::redacted;
use std::collections::BTreeSet;

/// From here on containerd has a directory for each registry, and one with only a login hides `*`.
const DIRECTORY_PER_REGISTRY: Version = Version(1, 56, 0);

pub(super) fn review(review: &mut Review) {
    let known = review.known;
    let mirrors = registry::mirrors(known);
    let lists = [LOGINS, LOGINS_ALIAS].map(|key| known.get(key));
    let logins = lists.into_iter().flatten().flat_map(items);
    let logins = Vec::from_iter(logins.filter_map(|login| login["registry"].as_str()));
    refuse_repeats(
        review,
        MIRRORS,
        mirrors.iter().map(|mirror| mirror.registry),
    );
    refuse_repeats(
        review,
        LOGINS,
        logins.iter().map(|name| registry::served_by(name)),
    );
    let logins = BTreeSet::from_iter(logins);
    let pulled_from = registry::of_host_containers(known);
    for mirror in &mirrors {
        endpoints(review, mirror, &logins, &pulled_from);
    }
    if review.build.is_at_least(DIRECTORY_PER_REGISTRY) {
        hidden_wildcard(review, &mirrors, &logins);
    }
}

fn refuse_repeats<'a>(review: &mut Review, key: &str, mut names: impl Iterator<Item = &'a str>) {
    let mut seen = BTreeSet::new();
    if let Some(name) = names.find(|name| !seen.insert(*name)) {
        let cause = format!(
            "two entries are for {}, which makes the files of containerd and host-ctr invalid",
            redacted(name)
        );
        review.object(
            Code::StopsPulls,
            &[key],
            &cause,
            "keep one; docker.io and registry-1.docker.io are the same registry",
        );
    }
}

fn endpoints(
    review: &mut Review,
    mirror: &Mirror,
    logins: &BTreeSet<&str>,
    pulled_from: &BTreeSet<&str>,
) {
    let name = redacted(mirror.registry);
    let has_login = |registry: &str| {
        logins.contains(registry) || logins.contains(registry::served_by(registry))
    };
    for endpoint in &mirror.endpoints {
        let host = registry::endpoint_host(endpoint);
        if !registry::reaches_the_api(endpoint) {
            let cause = format!(
                "the host adds /v2 only to an endpoint with no path at all, so it asks the mirror of {name} at the wrong address"
            );
            let remedy = "remove a last `/`, or put /v2 in the path, as in https://harbor.example/v2/PROJECT";
            review.object(Code::MirrorUnused, &[MIRRORS], &cause, remedy);
        }
        if registry::is_private_ecr(host) && !has_login(host) {
            let cause = format!(
                "the mirror of {name} is in private ECR, and nothing supplies ECR credentials for a mirror"
            );
            let remedy = "name the ECR repository in the pods' images, or use a mirror of your own";
            review.object(Code::MirrorUnused, &[MIRRORS], &cause, remedy);
        }
        if has_login(mirror.registry) && !has_login(host) && !registry::is_private_ecr(host) {
            let host = redacted(host);
            let cause = format!(
                "pods' images are pulled with the login of the mirror's own name, so {host} is asked for those of {name} without one"
            );
            review.object(
                Code::MirrorUnused,
                &[LOGINS],
                &cause,
                &format!("list the login under {host} too, unless that mirror needs none"),
            );
        }
        let is_mirrored = |registry: &&&str| [**registry, "*"].contains(&mirror.registry);
        let lacking = pulled_from
            .iter()
            .filter(is_mirrored)
            .find(|registry| !has_login(registry));
        if let Some(registry) = lacking
            .filter(|_| has_login(host))
            .map(|name| redacted(name))
        {
            let cause = format!(
                "host containers are pulled with the login of their image's own registry, so the mirror of {registry} is asked without one"
            );
            let remedy = format!("list the mirror's login under {registry} too");
            review.object(Code::MirrorUnused, &[LOGINS], &cause, &remedy);
        }
    }
}

fn hidden_wildcard(review: &mut Review, mirrors: &[Mirror], logins: &BTreeSet<&str>) {
    let mirrored = BTreeSet::from_iter(mirrors.iter().map(|mirror| mirror.registry));
    let endpoints = mirrors.iter().flat_map(|mirror| &mirror.endpoints);
    let own = BTreeSet::from_iter(endpoints.map(|endpoint| registry::endpoint_host(endpoint)));
    let hidden = logins
        .iter()
        .find(|name| !mirrored.contains(*name) && !own.contains(*name));
    if let Some(name) = hidden
        .filter(|_| mirrored.contains("*"))
        .map(|name| redacted(name))
    {
        let cause = format!(
            "{name} has a login, so from Bottlerocket {DIRECTORY_PER_REGISTRY} its pulls bypass the mirror for `*`"
        );
        review.object(
            Code::MirrorUnused,
            &[MIRRORS],
            &cause,
            &format!("add a mirror entry for {name} itself"),
        );
    }
}
