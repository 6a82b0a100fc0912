//! Kubelet's options that are each valid, and do not go together.

use super::Review;
use crate::bottlerocket::model::quantity;
use crate::bottlerocket::settings::{self, comparable};
use crate::finding::{Code, Findings};
use crate::pki::{self, Pair};
use jiff::SignedDuration;

const MEBIBYTE: f64 = (1 << 20) as f64;
const MEMORY_THRESHOLD: &str = "eviction-hard.\"memory.available\"";
const PROVIDERS: &str = "kubernetes.credential-providers";
const RESERVATIONS: &str = "kubernetes.memory-manager-reserved-memory";

/// Each of these takes names below `kubernetes`.
impl Review<'_> {
    fn words(&self, name: &str) -> Vec<String> {
        let value = self.known.get(&format!("kubernetes.{name}"));
        value.map(comparable).unwrap_or_default()
    }

    fn word(&self, name: &str) -> Option<String> {
        self.words(name).pop()
    }

    fn parsed<T: std::str::FromStr>(&self, name: &str) -> Option<T> {
        self.word(name)?.parse().ok()
    }

    fn amount(&self, name: &str) -> Option<f64> {
        quantity(&self.word(name)?)
    }

    fn require(&mut self, holds: bool, names: &[&str], cause: &str, remedy: &str) {
        if !holds {
            let keys = Vec::from_iter(names.iter().map(|name| format!("kubernetes.{name}")));
            let keys = Vec::from_iter(keys.iter().map(String::as_str));
            self.object(Code::KubeletConflict, &keys, cause, remedy);
        }
    }
}

pub(super) fn review(review: &mut Review) {
    image_collection(review);
    shutdown(review);
    eviction(review);
    cpu_manager(review);
    memory_manager(review);
    serving_pair(review);
    credential_providers(review);
}

fn image_collection(review: &mut Review) {
    let thresholds @ [low, high] = [
        "image-gc-low-threshold-percent",
        "image-gc-high-threshold-percent",
    ];
    review.require(
        review.parsed(low).unwrap_or(80) < review.parsed(high).unwrap_or(85),
        &thresholds,
        "kubelet exits unless this is below image-gc-high-threshold-percent",
        "set both; their defaults are 80 and 85",
    );
    let ages @ [maximum, minimum] = ["image-maximum-gc-age", "image-minimum-gc-age"];
    // Kubelet reads a zero as unset.
    let age = |name| {
        review
            .parsed(name)
            .filter(|age: &SignedDuration| !age.is_zero())
    };
    let least = age(minimum).unwrap_or(SignedDuration::from_mins(2));
    review.require(
        age(maximum).is_none_or(|most| most > least),
        &ages,
        "kubelet exits unless this is longer than image-minimum-gc-age",
        "make it longer; the minimum's default is 2m",
    );
}

fn shutdown(review: &mut Review) {
    let periods = [
        "shutdown-grace-period-for-critical-pods",
        "shutdown-grace-period",
    ];
    let [critical, all]: [SignedDuration; 2] =
        periods.map(|name| review.parsed(name).unwrap_or_default());
    review.require(
        critical <= all,
        &periods,
        "kubelet exits when this is longer than shutdown-grace-period",
        "set shutdown-grace-period to at least as much",
    );
}

fn eviction(review: &mut Review) {
    let known = review.known;
    let has = |table, signal| known.has(&settings::key(table, signal));
    review.require(
        known
            .table("kubernetes.eviction-soft")
            // Kubelet drops a threshold of 0% unread.
            .all(|(signal, threshold)| {
                threshold == "0%" || has("kubernetes.eviction-soft-grace-period", signal)
            }),
        &["eviction-soft", "eviction-soft-grace-period"],
        "kubelet exits on a soft threshold that has no grace period",
        "give each signal one in eviction-soft-grace-period",
    );
    let hard = "kubernetes.eviction-hard";
    let missing = ["memory.available", "nodefs.available"]
        .into_iter()
        .find(|signal| !has(hard, signal));
    if let Some(signal) = missing.filter(|_| known.table(hard).next().is_some()) {
        let cause = format!(
            "this replaces all of kubelet's default thresholds, so no pod is evicted when {signal} runs out"
        );
        let remedy = "list every signal; the defaults include memory.available 100Mi and nodefs.available 10%";
        review.object(Code::EvictionOff, &[hard], &cause, remedy);
    }
}

fn cpu_manager(review: &mut Review) {
    let names @ [options, policy] = ["cpu-manager-policy-options", "cpu-manager-policy"];
    let is_static = review
        .word(policy)
        .is_some_and(|word| word.eq_ignore_ascii_case("static"));
    let given = review.words(options);
    let has = |option: &str| given.iter().any(|word| word == option);
    // An older variant does not pass this one on, so kubelet cannot object to it.
    let by_cache = "prefer-align-cpus-by-uncorecache";
    let aligns = has(by_cache)
        && review
            .build
            .variant
            .is_none_or(|variant| variant.kubernetes_minor >= 34);
    review.require(
        is_static || !(aligns || given.iter().any(|word| word != by_cache)),
        &names,
        "kubelet exits on these options unless the policy is static",
        "set cpu-manager-policy to \"static\"",
    );
    review.require(
        !(aligns && has("distribute-cpus-across-numa")),
        &[options],
        "kubelet exits when asked both to align CPUs by cache and to distribute them",
        "keep one of the two",
    );
    let reservations = ["kube-reserved.cpu", "system-reserved.cpu", "reserved-cpus"];
    // Unless it is set, Bottlerocket reserves a little for Kubernetes.
    let reserves_none = review.amount(reservations[0]) == Some(0.0)
        && review.amount(reservations[1]).unwrap_or(0.0) == 0.0
        && review.word(reservations[2]).is_none();
    review.require(
        !(is_static && reserves_none),
        &[&[policy], &reservations[..]].concat(),
        "kubelet exits on the static policy when no CPU is reserved",
        "give kube-reserved.cpu more than zero",
    );
}

fn memory_manager(review: &mut Review) {
    let (known, policy) = (review.known, "memory-manager-policy");
    if !review
        .word(policy)
        .is_some_and(|word| word.eq_ignore_ascii_case("static"))
    {
        return;
    }
    let reserved = Vec::from_iter(known.enabled_entries(RESERVATIONS).map(|entry| {
        known
            .text(&format!("{entry}.memory"))
            .and_then(quantity)
            .unwrap_or(0.0)
    }));
    if reserved.is_empty() {
        let cause = "Bottlerocket passes this on to kubelet only beside an enabled reservation";
        let remedy = "add memory-manager-reserved-memory, which is reservedMemory in a NodeConfig";
        return review.object(
            Code::NoEffect,
            &["kubernetes.memory-manager-policy"],
            cause,
            remedy,
        );
    }
    let by_pods = review.parsed("max-pods").filter(|pods: &f64| *pods > 0.0);
    let by_pods = by_pods.map(|pods| (255.0 + 11.0 * pods) * MEBIBYTE);
    let for_kubernetes = review.amount("kube-reserved.memory").or(by_pods);
    if for_kubernetes.is_none() && review.build.is_aws() {
        // There, max-pods comes from the instance's type.
        return;
    }
    let threshold = match review.word(MEMORY_THRESHOLD) {
        Some(word) if word == "0%" => Some(0.0),
        Some(word) => quantity(&word),
        None if known.table("kubernetes.eviction-hard").next().is_some() => Some(0.0),
        None => Some(100.0 * MEBIBYTE),
    };
    let others =
        for_kubernetes.unwrap_or(0.0) + review.amount("system-reserved.memory").unwrap_or(0.0);
    let due = threshold.map(|threshold| (threshold + others).ceil());
    let remedy = due.map_or(
        "give memory.available as an amount, not as a percentage".into(),
        |due| format!("make the reservations add up to {}Mi", due / MEBIBYTE),
    );
    let concerned = [
        "memory-manager-reserved-memory",
        policy,
        "kube-reserved.memory",
        "system-reserved.memory",
        "max-pods",
        "eviction-hard",
    ];
    review.require(
        due == Some(reserved.iter().sum::<f64>().ceil()) && due != Some(0.0),
        &concerned,
        "kubelet exits unless this equals the memory of kube-reserved, system-reserved and the hard eviction threshold together",
        &remedy,
    );
}

/// The template passes the two on only together.
fn serving_pair(review: &mut Review) {
    let names = ["server-certificate", "server-key"];
    let [certificate, key] = names.map(|name| review.known.bytes(&format!("kubernetes.{name}")));
    let (certificate, key) = (certificate.expose(), key.expose());
    if certificate.is_empty() || key.is_empty() {
        return;
    }
    let mut found = Findings::default();
    Pair::read((certificate, ""), (key, ""), &mut found);
    // Kubelet takes more kinds of key than Roles Anywhere does.
    let is_sound = found
        .errors
        .iter()
        .all(|error| error.is(Code::BadKey) || error.is(Code::Limit));
    review.require(
        is_sound && pki::starts_a_line_of_pem(certificate) && pki::starts_a_line_of_pem(key),
        &names,
        "kubelet exits unless this is a PEM certificate, and server-key is its key",
        "give base64 of both files, saved as plain ASCII with no password",
    );
}

fn credential_providers(review: &mut Review) {
    let known = review.known;
    for entry in known.enabled_entries(PROVIDERS) {
        let patterns = format!("{entry}.image-patterns");
        if !entry.ends_with(".ecr-credential-provider") {
            let cause = "Bottlerocket ships only ecr-credential-provider, and kubelet exits when a provider has no program";
            let remedy = "remove it or disable it, and give that registry's login in settings.container-registry.credentials";
            review.object(Code::KubeletConflict, &[entry], cause, remedy);
        } else if known
            .get(&patterns)
            .is_none_or(|list| comparable(list).is_empty())
        {
            let cause = "kubelet exits when an enabled provider has no image pattern";
            let remedy = "add one, such as *.dkr.ecr.*.amazonaws.com";
            review.object(Code::KubeletConflict, &[&patterns, entry], cause, remedy);
        }
    }
}
