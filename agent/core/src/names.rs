//! The forms that Bottlerocket, Kubernetes and AWS demand of names.

pub const NODE_NAME_FORM: &str =
    "at most 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end";

/// Letters, digits and `extra`, of a length in `lengths`.
pub fn made_of(text: &str, extra: &str, lengths: std::ops::RangeInclusive<usize>) -> bool {
    lengths.contains(&text.len())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

fn has_plain_ends(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(plain) && text.ends_with(plain)
}

fn is_lower_case(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_uppercase())
}

/// What Bottlerocket's API accepts as a host name.
pub fn is_hostname(text: &str) -> bool {
    let part = |part: &str| made_of(part, "-", 1..=63) && !part.starts_with('-');
    text.len() <= 253 && is_lower_case(text) && text.split('.').all(part)
}

/// A host name that the kernel, Kubernetes and an AWS session name can all carry.
pub fn is_node_name(text: &str) -> bool {
    is_hostname(text) && text.len() <= 64 && text.split('.').all(has_plain_ends)
}

/// Whether kubelet's YAML reads this word as text when a template writes it without quotes.
pub fn is_yaml_text(word: &str) -> bool {
    let lower = word.to_lowercase();
    let is_number = lower.replace('_', "").parse::<f64>().is_ok()
        || ["0x", "0o", "0b"].iter().any(|base| {
            lower
                .strip_prefix(base)
                .is_some_and(|digits| u64::from_str_radix(digits, 16).is_ok())
        });
    let is_keyword = "true false yes no y n on off"
        .split(' ')
        .any(|keyword| keyword == lower);
    !is_number && !is_keyword && !word.ends_with(':')
}

pub fn is_instance_id(text: &str) -> bool {
    text.strip_prefix("mi-").is_some_and(|digits| {
        digits.len() == 17 && is_lower_case(digits) && digits.chars().all(|c| c.is_ascii_hexdigit())
    })
}

pub fn is_region(text: &str) -> bool {
    let parts: Vec<&str> = text.splitn(6, '-').collect();
    made_of(text, "-", 1..=32)
        && is_lower_case(text)
        && parts.len() >= 3
        && parts.last().is_some_and(|last| last.parse::<u8>().is_ok())
}

pub fn is_cluster_name(text: &str) -> bool {
    made_of(text, "-_.", 1..=100) && text.starts_with(|c: char| c.is_ascii_alphanumeric())
}

pub fn is_vault_token(text: &str) -> bool {
    made_of(text, "._-", 1..=4096)
}

pub fn is_label_value(text: &str) -> bool {
    text.is_empty() || (made_of(text, "-_.", 1..=63) && has_plain_ends(text))
}

pub fn is_label_key(text: &str) -> bool {
    let (domain, name) = text.split_once('/').unwrap_or(("a", text));
    is_hostname(domain)
        && domain.split('.').all(has_plain_ends)
        && !name.is_empty()
        && is_label_value(name)
}

/// A label that kubelet may not give its own Node.
pub fn is_reserved_label(key: &str) -> bool {
    let Some((domain, name)) = key.split_once('/') else {
        return false;
    };
    let under = |parent: &str| format!(".{domain}").ends_with(&format!(".{parent}"));
    let well_known = matches!(
        (domain.strip_suffix("kubernetes.io"), name),
        (Some(""), "arch" | "hostname" | "os")
            | (Some("beta."), "arch" | "instance-type" | "os")
            | (
                Some("topology." | "failure-domain.beta."),
                "region" | "zone"
            )
    );
    (under("kubernetes.io") || under("k8s.io"))
        && !(well_known || under("node.kubernetes.io") || under("kubelet.kubernetes.io"))
}

/// `value:Effect`. The API takes any effect, and kubelet then stops on it.
pub fn is_taint(text: &str) -> bool {
    text.split_once(':').is_some_and(|(value, effect)| {
        is_label_value(value) && matches!(effect, "NoSchedule" | "PreferNoSchedule" | "NoExecute")
    })
}

pub fn is_uuid(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text
            .chars()
            .all(|c| matches!(c, '-' | '0'..='9' | 'a'..='f'))
}

/// An ARN whose resource starts with `kind/`.
pub fn is_arn(text: &str, service: &str, kind: &str) -> bool {
    // Roles Anywhere gives a resource with an alias a second ARN.
    let alias = if service == "rolesanywhere" {
        "alias/"
    } else {
        ""
    };
    match text.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", partition, named_service, region, account, resource] => {
            partition.starts_with("aws")
                && named_service == service
                && (is_region(region) || service == "iam")
                && account.len() == 12
                && resource
                    .strip_prefix(alias)
                    .unwrap_or(resource)
                    .split_once('/')
                    .is_some_and(|(named_kind, name)| named_kind == kind && !name.is_empty())
                && made_of(text, ":/+=,.@_-", 1..=1011)
        }
        _ => false,
    }
}

pub fn is_container_name(text: &str) -> bool {
    made_of(text, "-", 1..=76)
}

pub fn arn_region(arn: &str) -> Option<&str> {
    arn.split(':').nth(3).filter(|region| is_region(region))
}

/// By two BIOS UUIDs. Some of VMware's hardware versions give the first three fields in the other byte order.
pub fn is_same_machine(one: &str, other: &str) -> bool {
    let swapped = |field: &str| {
        hex::decode(field).map(|bytes| hex::encode(Vec::from_iter(bytes.into_iter().rev())))
    };
    let mut fields = one.split('-').zip(other.split('-')).enumerate();
    one == other
        || fields.all(|(at, (one, other))| {
            if at < 3 {
                swapped(one).is_ok_and(|field| field == other)
            } else {
                one == other
            }
        })
}

/// The name of an IAM role, with its path, from that or from its ARN.
pub fn role_name(name_or_arn: &str) -> &str {
    name_or_arn
        .split_once(":role/")
        .map_or(name_or_arn, |(_, name)| name)
}
