//! What Bottlerocket, or kubelet behind it, demands beyond a setting's type.
//!
//! Each rule gives the form that is wanted, if what it was shown is not of that form.

use crate::bottlerocket::host::Version;
use crate::bottlerocket::settings::{comparable, items};
use crate::names::{self, made_of};
use crate::{pki, text};
use serde_json::Value;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

/// Each as the API stores and returns it, and the other name that it takes.
pub const SYNONYMS: [[&str; 2]; 5] = [
    ["init", "init-parameters"],
    ["kernel", "kernel-parameters"],
    ["credentials", "creds"],
    ["trustpolicy", "trust-policy"],
    CHUNK_SIZE,
];
const CHUNK_SIZE: [&str; 2] = [
    "concurrent-download-chunk-size",
    "concurrent-layer-fetch-buffer",
];

pub fn required(table: &[&str]) -> &'static [&'static str] {
    match table {
        ["kubernetes", "credential-providers", _] => &["enabled", "image-patterns"],
        ["kubernetes", "memory-manager-reserved-memory", _] => &["enabled"],
        ["oci-defaults", "resource-limits", _] => &["hard-limit", "soft-limit"],
        // The API takes these without, and then writes none of the registries' files.
        ["container-registry", "mirrors", "[]"] => &["registry", "endpoint"],
        ["container-registry", "credentials" | "creds", "[]"] => &["registry"],
        _ => &[],
    }
}

pub fn name(table: &[&str], name: &str) -> Option<&'static str> {
    let (valid, form) = match table {
        _ if !fits_the_datastore(table, name) => (
            false,
            "a shorter name: a setting's whole key has 255 bytes, and a dot or slash counts three",
        ),
        ["kernel", "sysctl"] => (
            made_of(name, "./_-", 1..=128) && !name.contains("..") && !name.starts_with(['.', '/']),
            "a sysctl's whole name, of at most 128 letters, digits, `.`, `/`, `-` and `_`",
        ),
        ["boot", _] => (
            name.split('.').all(|word| made_of(word, "-_", 1..=255)),
            "words of letters, digits, `-` and `_`, with dots between them",
        ),
        ["kubernetes", "node-labels"] if names::is_reserved_label(name) => (
            false,
            "a label outside kubernetes.io and k8s.io, since kubelet exits on this one; set it later with kubectl",
        ),
        ["kubernetes", "node-labels" | "node-taints"] => (
            names::is_label_key(name),
            "up to 63 letters, digits, `-`, `_` and `.`, after an optional domain and `/`",
        ),
        [
            "image-verifier-plugins"
            | "host-containers"
            | "bootstrap-containers"
            | "bootstrap-commands"
            | "pki",
        ]
        | ["kubernetes", "credential-providers" | "static-pods"] => (
            names::is_container_name(name),
            "at most 76 letters, digits and hyphens",
        ),
        ["kubernetes", "credential-providers", _, "environment"] | ["kernel", "modules"] => (
            made_of(name, "-_", 1..=56),
            "at most 56 letters, digits, `-` and `_`",
        ),
        ["kubernetes", "memory-manager-reserved-memory"] => {
            (name.parse::<u32>().is_ok(), "the number of a NUMA node")
        }
        _ => (
            !name.is_empty() && !name.contains(|c: char| c == '"' || c.is_control()),
            "a name with no quote or line break",
        ),
    };
    (!valid).then_some(form)
}

/// The name becomes a file's, percent-encoded.
fn fits_the_datastore(table: &[&str], name: &str) -> bool {
    let width = |byte: u8| match byte {
        b'-' | b'_' => 1,
        _ if byte.is_ascii_alphanumeric() => 1,
        _ => 3,
    };
    let before: usize = table.iter().map(|name| name.len() + 1).sum();
    name.bytes().map(width).sum::<usize>() <= 255
        && "settings.\"\"".len() + before + name.len() <= 255
}

/// Digits alone: YAML would read a leading zero as octal.
fn is_plain_number(text: &str) -> bool {
    text.parse::<u32>()
        .is_ok_and(|number| number.to_string() == text)
}

pub fn value(key: &[&str], value: &Value) -> Option<&'static str> {
    let words = comparable(value);
    let is_within = |range: RangeInclusive<i64>| {
        words
            .iter()
            .all(|word| word.parse().is_ok_and(|number| range.contains(&number)))
    };
    let (valid, form) = match (key, numbers(key, value)) {
        (_, Some((range, form))) => (is_within(range) && is_usable_number(key, value), form),
        (["kubernetes", rest @ ..], _) => {
            return of_kubelet(rest, value).or_else(|| of_node(rest, value));
        }
        _ => of_host(key, value)?,
    };
    (!valid).then_some(form)
}

fn numbers(key: &[&str], value: &Value) -> Option<(RangeInclusive<i64>, &'static str)> {
    const NOT_NEGATIVE: &str = "a whole number that is not negative";
    let (least, most, most_unsigned) = (i32::MIN.into(), i32::MAX.into(), u32::MAX.into());
    Some(match key {
        ["kubernetes", "ids-per-pod"] => (1..=most_unsigned, "a multiple of 65536"),
        ["kubernetes", name] if name.starts_with("image-gc-") => {
            (0..=100, "a whole number from 0 to 100")
        }
        ["kubernetes", "log-level"] => (0..=255, "a whole number from 0 to 255"),
        ["kubernetes", "max-pods" | "eviction-max-pod-grace-period"] => (0..=most, NOT_NEGATIVE),
        ["kubernetes", _, "max-allowable-numa-nodes"] => (8..=most, "8 or more"),
        ["kubelet-device-plugins", .., "replicas"] => (2..=most, "2 or more"),
        ["updates", "seed"] => (0..=most_unsigned, NOT_NEGATIVE),
        _ if !value.is_i64() || is_chunk_size(key) => return None,
        [
            "kubernetes",
            "pod-pids-limit" | "node-labels" | "memory-throttling-factor",
            ..,
        ] => return None,
        ["oci-defaults", "resource-limits", ..] => (-1..=i64::MAX, "-1 or more"),
        ["container-runtime" | "kubernetes", ..] => (least..=most, "a number that fits in 32 bits"),
        _ => return None,
    })
}

fn is_usable_number(key: &[&str], value: &Value) -> bool {
    match key {
        [_, "ids-per-pod"] => value.as_i64().is_some_and(|count| count % 65536 == 0),
        [_, name] if name.starts_with("image-gc-") => {
            all(value, |word| is_plain_number(word.trim_start_matches('+')))
        }
        _ => true,
    }
}

fn is_chunk_size(key: &[&str]) -> bool {
    key.last().is_some_and(|name| CHUNK_SIZE.contains(name))
}

fn all(value: &Value, is_valid: impl Fn(&str) -> bool) -> bool {
    comparable(value).iter().all(|word| is_valid(word))
}

fn decoded(text: &str) -> Vec<u8> {
    text::from_strict_base64(text).unwrap_or_default()
}

fn of_host(key: &[&str], value: &Value) -> Option<(bool, &'static str)> {
    let text = value.as_str().unwrap_or_default();
    Some(match key {
        ["aws", "config" | "credentials"] => {
            let file = decoded(text);
            let is_plain = text::decode_utf8(&file).is_some_and(|text| text.len() == file.len());
            (is_plain, "base64 of UTF-8 text with no byte-order mark")
        }
        ["aws", "region"] => (names::is_region(text), "an AWS region, such as us-west-2"),
        ["boot", _, _] => {
            let both_quotes = |word: &str| word.contains('"') && word.contains('\'');
            let is_ascii = |word: &str| word.bytes().all(|b| (b' '..=b'~').contains(&b));
            let is_plain = all(value, |word| is_ascii(word) && !both_quotes(word));
            (is_plain, "ASCII text with at most one kind of quote")
        }
        ["bootstrap-commands", _, "commands"] => (
            items(value).all(|command| command[0] == "apiclient"),
            "commands that each start with apiclient",
        ),
        _ if is_chunk_size(key) => {
            let is_size = |size: &str| {
                size.starts_with(|c: char| c.is_ascii_digit()) && made_of(size, ".", 1..=24)
            };
            let is_unlimited = text == "unlimited" && key.len() > 2;
            (all(value, is_size) || is_unlimited, "a size, such as 8MiB")
        }
        ["image-verifier-plugins", _, _] => (
            serde_json::from_slice::<Value>(&decoded(text)).is_ok(),
            "base64 of JSON",
        ),
        ["network", "hosts"] => {
            let is_pair =
                |pair: &Value| pair[0].is_string() && pair[1].is_array() && pair[2].is_null();
            (
                items(value).all(is_pair),
                "pairs of an address and a list of names",
            )
        }
        ["pki", _, "data"] => (
            text.is_empty() || pki::is_strict_bundle(&decoded(text)),
            "base64 of PEM certificates alone, saved as plain ASCII with their line breaks and no byte-order mark",
        ),
        ["updates", "version-lock"] => {
            let bare = text.strip_prefix('v').unwrap_or(text);
            let is_full = text.parse::<Version>().is_ok_and(|version| {
                let rest = bare.strip_prefix(&version.to_string());
                rest.is_some_and(|rest| rest.is_empty() || made_of(rest, "-+.", 2..=64))
            });
            (
                text == "latest" || is_full,
                "latest, or a full version such as 1.50.0",
            )
        }
        _ => return None,
    })
}

fn of_kubelet(key: &[&str], value: &Value) -> Option<&'static str> {
    let text = value.as_str().unwrap_or_default();
    let (valid, form) = match key {
        ["allowed-unsafe-sysctls"] => (
            all(value, |name| made_of(name, "._-*/", 1..=253)),
            "names of sysctls, such as net.core.*",
        ),
        ["bootstrap-token"] => (
            text.split('.').map(str::len).eq([6, 16])
                && names::is_hostname(text)
                && !text.contains('-'),
            "6 and 16 lower-case letters or digits, joined by a dot",
        ),
        ["cluster-certificate"] => (
            pki::is_strict_bundle(&decoded(text)),
            "base64 of the CA's PEM, as `aws eks describe-cluster` prints it; PEM that you encode yourself must be plain ASCII, with its line breaks and no byte-order mark",
        ),
        ["cluster-domain"] => (
            names::is_hostname(text) && matches!(url::Host::parse(text), Ok(url::Host::Domain(_))),
            "a domain name that does not end in a number",
        ),
        ["cluster-name"] => (
            names::is_cluster_name(text),
            "at most 100 letters, digits, `-`, `_` and `.`, starting with a letter or digit",
        ),
        [
            "credential-providers",
            _,
            "image-patterns" | "environment",
            ..,
        ] => (
            all(value, |word| !word.contains(['"', '\'', '\\'])),
            "text with no quote or backslash",
        ),
        ["memory-throttling-factor"] => (
            value.as_f64().is_some_and(|n| n > 0.0 && n <= 1.0),
            "a number above 0, and at most 1",
        ),
        ["reserved-cpus"] => {
            let mut ends = text.split(',').flat_map(|range| range.splitn(2, '-'));
            let is_number = |end: &str| !end.starts_with('+') && end.parse::<u32>().is_ok();
            (ends.all(is_number), "CPU numbers and ranges, such as 0-1,4")
        }
        _ => return None,
    };
    (!valid).then_some(form)
}

/// For what kubelet puts on its Node.
fn of_node(key: &[&str], value: &Value) -> Option<&'static str> {
    let (text, words) = (value.as_str().unwrap_or_default(), comparable(value));
    let (valid, form) = match key {
        ["node-labels", _] => (
            value.is_string() && names::is_label_value(text),
            "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
        ),
        ["node-taints", _] if words.len() > 1 && all(value, names::is_taint) => (
            BTreeSet::from_iter(words.iter().map(|taint| taint.rsplit(':').next())).len()
                == words.len(),
            "each effect only once for a key, since kubelet exits on a repeated one",
        ),
        ["node-taints", _] => (
            !words.is_empty() && all(value, names::is_taint),
            "VALUE:EFFECT, such as \"db:NoSchedule\"; the colon stays when there is no value, as in \":NoSchedule\", and the other effects are PreferNoSchedule and NoExecute",
        ),
        ["provider-id"] => (
            names::is_yaml_text(text) && text.starts_with(char::is_alphanumeric),
            "a URL, such as eks-hybrid:///REGION/CLUSTER/NODE",
        ),
        _ => return None,
    };
    (!valid).then_some(form)
}

/// For a value that came later than its key.
pub fn value_since(key: &[&str], value: &Value) -> Option<Version> {
    let is_late = || {
        comparable(value)
            .iter()
            .any(|name| name != "full-pcpus-only")
    };
    (key == ["kubernetes", "cpu-manager-policy-options"] && is_late()).then_some(Version(1, 51, 0))
}

/// The spelling that the API reads back, so that a comparison with it settles.
pub fn stored_form(key: &[&str], value: Value) -> Value {
    match (key.last().copied(), value.as_str()) {
        (Some("hard-limit" | "soft-limit"), Some("unlimited")) => (-1).into(),
        (Some("memory-manager-policy"), Some("static")) => "Static".into(),
        (Some("memory-manager-policy"), Some("none")) => "None".into(),
        (Some("memory-swap-behavior"), Some("no-swap")) => "NoSwap".into(),
        (Some("memory-swap-behavior"), Some("limited-swap")) => "LimitedSwap".into(),
        _ => value,
    }
}
