//! What Bottlerocket, or kubelet behind it, demands beyond a setting's type.
//!
//! Each rule gives the form that is wanted, if what it was shown is not of that form.

use crate::bottlerocket::host::Version;
use crate::bottlerocket::settings::{comparable, items};
use crate::names::{self, made_of};
use crate::pki;
use crate::text;
use serde_json::Value;
use std::collections::BTreeSet;

pub const SYNONYMS: [[&str; 2]; 5] = [
    ["init", "init-parameters"],
    ["kernel", "kernel-parameters"],
    ["creds", "credentials"],
    ["trustpolicy", "trust-policy"],
    [
        "concurrent-download-chunk-size",
        "concurrent-layer-fetch-buffer",
    ],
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
    let text = value.as_str().unwrap_or_default();
    let words = comparable(value);
    let all = |valid: &dyn Fn(&str) -> bool| words.iter().all(|word| valid(word));
    let within = |low: i64, high: i64| all(&|n| n.parse().is_ok_and(|n| (low..=high).contains(&n)));
    let decoded = || text::from_strict_base64(text).unwrap_or_default();
    let is_pem = || pki::is_strict_bundle(&decoded());
    let lists = || items(value);
    let (valid, form) = match key {
        ["aws", "config" | "credentials"] => {
            let file = decoded();
            (
                text::decode_utf8(&file).is_some_and(|text| text.len() == file.len()),
                "base64 of UTF-8 text with no byte-order mark",
            )
        }
        ["aws", "region"] => (names::is_region(text), "an AWS region, such as us-west-2"),
        ["boot", _, _] => {
            let both_quotes = |word: &str| word.contains('"') && word.contains('\'');
            (
                all(&|word| word.bytes().all(|b| (b' '..=b'~').contains(&b)) && !both_quotes(word)),
                "ASCII text with at most one kind of quote",
            )
        }
        ["bootstrap-commands", _, "commands"] => (
            lists().all(|command| command[0] == "apiclient"),
            "commands that each start with apiclient",
        ),
        [
            ..,
            "concurrent-download-chunk-size" | "concurrent-layer-fetch-buffer",
        ] => {
            let is_size = |size: &str| {
                size.starts_with(|c: char| c.is_ascii_digit()) && made_of(size, ".", 1..=24)
            };
            (
                all(&is_size) || (text == "unlimited" && key.len() > 2),
                "a size, such as 8MiB",
            )
        }
        ["container-runtime", _] if value.is_i64() => (
            within(i32::MIN.into(), i32::MAX.into()),
            "a number that fits in 32 bits",
        ),
        ["kubelet-device-plugins", .., "replicas"] => (within(2, i32::MAX.into()), "2 or more"),
        ["image-verifier-plugins", _, _] => (
            serde_json::from_slice::<Value>(&decoded()).is_ok(),
            "base64 of JSON",
        ),
        ["network", "hosts"] => {
            let is_pair =
                |entry: &Value| entry[0].is_string() && entry[1].is_array() && entry[2].is_null();
            (
                lists().all(is_pair),
                "pairs of an address and a list of names",
            )
        }
        ["oci-defaults", "resource-limits", ..] => {
            (value.is_string() || within(-1, i64::MAX), "-1 or more")
        }
        ["pki", _, "data"] => (
            text.is_empty() || is_pem(),
            "base64 of PEM certificates alone, saved as plain ASCII with their line breaks and no byte-order mark",
        ),
        ["updates", "seed"] => (
            within(0, u32::MAX.into()),
            "a whole number that is not negative",
        ),
        ["updates", "version-lock"] => {
            let is_full = text.parse::<Version>().is_ok_and(|version| {
                let rest = text
                    .strip_prefix('v')
                    .unwrap_or(text)
                    .strip_prefix(&version.to_string());
                rest.is_some_and(|rest| rest.is_empty() || made_of(rest, "-+.", 2..=64))
            });
            (
                text == "latest" || is_full,
                "latest, or a full version such as 1.50.0",
            )
        }
        ["kubernetes", rest @ ..] => match rest {
            ["allowed-unsafe-sysctls"] => (
                all(&|w| made_of(w, "._-*/", 1..=253)),
                "names of sysctls, such as net.core.*",
            ),
            ["bootstrap-token"] => {
                let lengths: Vec<usize> = text.split('.').map(str::len).collect();
                (
                    lengths == [6, 16] && names::is_hostname(text) && !text.contains('-'),
                    "6 and 16 lower-case letters or digits, joined by a dot",
                )
            }
            ["cluster-certificate"] => (
                is_pem(),
                "base64 of the CA's PEM, as `aws eks describe-cluster` prints it; PEM that you encode yourself must be plain ASCII, with its line breaks and no byte-order mark",
            ),
            ["cluster-domain"] => (
                names::is_hostname(text)
                    && matches!(url::Host::parse(text), Ok(url::Host::Domain(_))),
                "a domain name that does not end in a number",
            ),
            ["cluster-name"] => (
                names::is_cluster_name(text),
                "at most 100 letters, digits, `-`, `_` and `.`, starting with a letter or digit",
            ),
            ["credential-providers", _, "image-patterns"]
            | ["credential-providers", _, "environment", _] => (
                all(&|word| !word.contains(['"', '\'', '\\'])),
                "text with no quote or backslash",
            ),
            ["ids-per-pod"] => (
                within(1, u32::MAX.into()) && value.as_i64().is_some_and(|n| n % 65536 == 0),
                "a multiple of 65536",
            ),
            ["image-gc-high-threshold-percent" | "image-gc-low-threshold-percent"] => (
                within(0, 100) && all(&|n| is_plain_number(n.trim_start_matches('+'))),
                "a whole number from 0 to 100",
            ),
            ["log-level"] => (within(0, 255), "a whole number from 0 to 255"),
            ["max-pods" | "eviction-max-pod-grace-period"] => (
                within(0, i32::MAX.into()),
                "a whole number that is not negative",
            ),
            ["memory-throttling-factor"] => (
                value.as_f64().is_some_and(|n| n > 0.0 && n <= 1.0),
                "a number above 0, and at most 1",
            ),
            ["node-labels", _] => (
                value.is_string() && names::is_label_value(text),
                "at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end",
            ),
            ["node-taints", _] if words.len() > 1 && all(&names::is_taint) => {
                let effects = words.iter().map(|taint| taint.rsplit(':').next());
                (
                    BTreeSet::from_iter(effects).len() == words.len(),
                    "each effect only once for a key, since kubelet exits on a repeated one",
                )
            }
            ["node-taints", _] => (
                !words.is_empty() && all(&names::is_taint),
                "VALUE:EFFECT, such as \"db:NoSchedule\"; the colon stays when there is no value, as in \":NoSchedule\", and the other effects are PreferNoSchedule and NoExecute",
            ),
            ["provider-id"] => (
                names::is_yaml_text(text) && text.starts_with(char::is_alphanumeric),
                "a URL, such as eks-hybrid:///REGION/CLUSTER/NODE",
            ),
            ["reserved-cpus"] => (
                text.split(',')
                    .flat_map(|range| range.splitn(2, '-'))
                    .all(|n| !n.starts_with('+') && n.parse::<u32>().is_ok()),
                "CPU numbers and ranges, such as 0-1,4",
            ),
            [
                "topology-manager-policy-options",
                "max-allowable-numa-nodes",
            ] => (within(8, i32::MAX.into()), "8 or more"),
            ["pod-pids-limit"] => return None,
            _ => (
                !value.is_i64() || within(i32::MIN.into(), i32::MAX.into()),
                "a number that fits in 32 bits",
            ),
        },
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
        (Some("memory-manager-policy"), Some("static")) => "Static".into(),
        (Some("memory-manager-policy"), Some("none")) => "None".into(),
        (Some("memory-swap-behavior"), Some("no-swap")) => "NoSwap".into(),
        (Some("memory-swap-behavior"), Some("limited-swap")) => "LimitedSwap".into(),
        _ => value,
    }
}
