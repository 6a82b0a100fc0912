//! Values whose meaning is plain, in the spelling that survives Bottlerocket's templates.

use crate::bottlerocket::registry;
use crate::document::tree::{Element, Value};
use crate::{pki, text};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// All but what a URL's login may hold and the templates leave alone.
const UNSAFE_IN_LOGIN: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'!')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b':');

pub fn element(key: &[&str], given: &Element) -> Element {
    match &given.value {
        Value::List(items) => {
            let items = items.iter().map(|item| element(key, item));
            given.holding(Value::List(items.collect()))
        }
        _ => {
            let respelt = given.text().ok().and_then(|text| scalar(key, text));
            respelt.map_or_else(|| given.clone(), |text| given.derived(&text))
        }
    }
}

fn scalar(key: &[&str], text: &str) -> Option<String> {
    match key {
        // The template writes these two without quotes, and kubelet wants no number there.
        ["kubernetes", "reserved-cpus"] => {
            let cpu: u32 = text.parse().ok()?;
            Some(format!("{cpu}-{cpu}"))
        }
        ["kubernetes", "container-log-max-size"] => {
            let bytes = super::quantity(text).filter(|_| text.parse::<f64>().is_ok())?;
            Some(format!("{}Ki", (bytes / 1024.0).ceil()))
        }
        ["kubernetes", "cpu-manager-policy"] => Some(text.to_lowercase()),
        ["kubernetes", "cluster-certificate" | "server-certificate"] | ["pki", _, "data"] => {
            let given = text::from_strict_base64(text)?;
            if pki::is_strict_bundle(&given) || pki::holds_private_key(&given) {
                return None;
            }
            let certificates = pki::certificates(&given, "")
                .ok()
                .filter(|all| all.iter().all(|one| !one.is_distrusted))?;
            Some(text::to_base64(pki::certificates_pem(&certificates)))
        }
        ["network", "https-proxy"] => proxy(text),
        ["container-registry", "mirrors", "[]", "endpoint"]
        | ["container-registry", "mirrors", _] => Some(mirror_endpoint(text)),
        _ => None,
    }
}

/// With its login percent-encoded. What already is stays so.
fn proxy(url: &str) -> Option<String> {
    let (before, host) = url.rsplit_once('@')?;
    let (scheme, login) = before.split_at(before.find("://").map_or(0, |at| at + 3));
    let encode = |part| utf8_percent_encode(part, UNSAFE_IN_LOGIN).to_string();
    let mut parts = login.split('%');
    let mut encoded = encode(parts.next()?);
    for part in parts {
        let is_escape = part.get(..2).is_some_and(|pair| hex::decode(pair).is_ok());
        encoded += if is_escape { "%" } else { "%25" };
        encoded += &encode(part);
    }
    Some(format!("{scheme}{encoded}@{host}"))
}

/// With the API's root, `/v2`, wherever the host would not add it.
pub fn mirror_endpoint(endpoint: &str) -> String {
    let endpoint = endpoint.trim_end_matches('/');
    let (origin, path) = registry::split_path(endpoint);
    if registry::reaches_the_api(endpoint) {
        endpoint.into()
    } else if path.starts_with("/artifactory/") || path.starts_with("/repository/") {
        // Artifactory and Nexus serve a whole API below each repository's path.
        format!("{endpoint}/v2")
    } else {
        // In Harbor, ECR and Quay, a project is the first part of an image's name.
        format!("{origin}/v2{path}")
    }
}
