//! Which settings must not go into a file that many machines share.

use crate::bottlerocket::public;
use crate::bottlerocket::settings::{Settings, segments};
use crate::check::Target;
use crate::document::layers::Unpacker;
use crate::spec::Spec;
use crate::text::{self, from_strict_base64};
use crate::userdata;
use serde_json::Value;

const TELLTALES: [&str; 5] = [
    "private key-----",
    "activation-code",
    "activationcode",
    "secret_access_key",
    "password",
];

/// Any other variable of a credential provider may hold a login.
const PLAIN_VARIABLES: [&str; 6] = [
    "AWS_CONFIG_FILE",
    "AWS_DEFAULT_REGION",
    "AWS_PROFILE",
    "AWS_REGION",
    "AWS_USE_FIPS_ENDPOINT",
    "HOME",
];

/// The keys whose values hold a secret.
pub fn settings<'a>(given: &'a Settings, target: &Target) -> Vec<&'a str> {
    let holds_one = |(key, value): &(&str, &Value)| {
        let text = value.as_str().unwrap_or_default();
        let decoded = || from_strict_base64(text).unwrap_or_default();
        match segments(key)[..] {
            ["aws", "credentials"] | ["kubernetes", "bootstrap-token" | "server-key"] => {
                !text.is_empty()
            }
            ["container-registry", "credentials" | "creds"] => true,
            ["container-registry" | "metrics" | "updates", ..] | ["network", "https-proxy"] => {
                public::has_login(value)
            }
            ["kubernetes", "credential-providers", _, "environment", name] => {
                !PLAIN_VARIABLES.contains(&name)
            }
            [.., "user-data"] => {
                has_telltale(&decoded()) || in_user_data(&decoded(), given, target)
            }
            [.., "config" | "manifest" | "data"] => has_telltale(&decoded()),
            ["bootstrap-commands", _, "commands"] => has_telltale(value.to_string().as_bytes()),
            _ => false,
        }
    };
    given.iter().filter(holds_one).map(|(key, _)| key).collect()
}

fn has_telltale(bytes: &[u8]) -> bool {
    let inner = Unpacker::default().peel(bytes, "").unwrap_or_default();
    let text = text::searchable(&inner).to_lowercase();
    TELLTALES.iter().any(|telltale| text.contains(telltale))
}

/// The agent's user-data has encodings of its own.
fn in_user_data(bytes: &[u8], given: &Settings, target: &Target) -> bool {
    let holds_one = |spec: Spec| {
        let has_server_key = spec
            .settings
            .is_some_and(|mapped| mapped.has("kubernetes.server-key"));
        let has_secret_file = spec
            .files
            .iter()
            .any(|file| has_telltale(file.data.content.expose()));
        spec.pair.is_some()
            || spec.activation.is_some()
            || spec.options.token().is_some()
            || has_server_key
            || has_secret_file
    };
    userdata::read(bytes, &target.context("", given))
        .spec
        .is_some_and(holds_one)
}
