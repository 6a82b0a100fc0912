//! Tables whose members depend on each other.

use super::Review;
use crate::bottlerocket::registry;
use crate::bottlerocket::settings::{CONFIG, items};
use crate::finding::Code;

pub(super) fn review(review: &mut Review) {
    containers(review);
    static_pods(review);
    authorities(review);
    boot_parameters(review);
    fips(review);
}

fn containers(review: &mut Review) {
    let known = review.known;
    for table in ["host-containers", "bootstrap-containers"] {
        for entry in known.entries(table) {
            let source = format!("{entry}.source");
            let has_default = table == "bootstrap-containers"
                || matches!(entry, "host-containers.admin" | "host-containers.control");
            let is_off = known.get(&format!("{entry}.enabled")) == Some(&false.into())
                || known.text(&format!("{entry}.mode")) == Some("off");
            match known.text(&source).map(registry::why_not_pulled) {
                None if !has_default => review.object(
                    Code::StopsBoot,
                    &[&source],
                    "only admin and control have a default image, and the boot stops at any other host container without one, even if it is disabled",
                    "correct the container's name, or set its source",
                ),
                Some(Some(cause)) if !is_off => review.object(
                    Code::BadImage,
                    &[&source],
                    cause,
                    "give REGISTRY/NAME:TAG in full, such as docker.io/acme/hybrid-agent:0.2.0",
                ),
                _ => {}
            }
        }
    }
}

fn static_pods(review: &mut Review) {
    let known = review.known;
    for entry in known.entries("kubernetes.static-pods") {
        let [enabled, manifest] = ["enabled", "manifest"].map(|name| format!("{entry}.{name}"));
        let missing = match known.get(&enabled) {
            None => &enabled,
            Some(_) if known.is_true(&enabled) && known.get(&manifest).is_none() => &manifest,
            Some(_) => continue,
        };
        let cause = "the boot stops at a static pod that lacks this";
        review.object(Code::StopsBoot, &[missing], cause, "set it");
    }
}

/// One incomplete bundle fails the template for all of them. The boot goes on.
fn authorities(review: &mut Review) {
    let known = review.known;
    let bundles = known.entries("pki");
    for bundle in &bundles {
        let [data, trusted] = ["data", "trusted"].map(|name| format!("{bundle}.{name}"));
        if known.get(&data).is_none() {
            let cause = "without it, Bottlerocket adds none of your CAs to the host";
            review.object(
                Code::StopsPulls,
                &[&data],
                cause,
                "set it, or remove this bundle",
            );
        } else if known.get(&trusted).is_none() && bundles.len() > 1 {
            let cause = "without it, Bottlerocket adds none of your CAs to the host, the other bundles included";
            review.object(Code::StopsPulls, &[&trusted], cause, "set it to true");
        } else if known.get(&trusted).is_none() {
            let cause = "without it, the host does not trust this CA, so pulls and calls that depend on it fail";
            review.object(Code::UntrustedCa, &[&trusted], cause, "set it to true");
        }
    }
}

fn boot_parameters(review: &mut Review) {
    let known = review.known;
    if !known.is_true("boot.reboot-to-reconcile") {
        return;
    }
    for (key, value) in known.iter().filter(|(key, _)| key.starts_with("boot.")) {
        if value.is_array() && items(value).next().is_none() {
            let cause = "an empty list reads back from the kernel as one empty value, so with reboot-to-reconcile the machine reboots for ever";
            review.object(Code::StopsBoot, &[key], cause, "give [\"\"]");
        }
    }
}

fn fips(review: &mut Review) {
    let known = review.known;
    if review.build.has_fips()
        && known.has(CONFIG)
        && crate::aws_profile::get(known.decoded(CONFIG).expose(), "use_fips_endpoint").is_none()
    {
        let cause = "this replaces the file in which a FIPS variant turns on AWS's FIPS endpoints";
        let remedy = "add use_fips_endpoint=true to its [default] profile, or =false to do without; `hybridctl render --variant` does so";
        review.object(Code::NoFips, &[CONFIG], cause, remedy);
    }
}
