//! Finds a planted secret in any output.

use crate::base64;
use crate::cloud::SECRET_MARKER;

/// The forms in which `secret` can show: as it is, and inside base64 at each alignment.
pub fn disguises(secret: &str) -> Vec<String> {
    let encoded = (0..3).map(|shift| {
        let whole_groups = (secret.len() - shift) / 3 * 3;
        base64(&secret.as_bytes()[shift..shift + whole_groups])
    });
    encoded.chain([secret.into()]).collect()
}

/// The form in which a planted secret shows in `output`, if one does.
pub fn find_secret(output: &str) -> Option<String> {
    let secrets = [
        SECRET_MARKER,
        crate::settings_file::ACTIVATION_CODE,
        "PRIVATE KEY-----",
    ];
    let keys = crate::pki::private_parts();
    secrets
        .into_iter()
        .chain(keys.iter().map(String::as_str))
        .flat_map(disguises)
        .find(|form| output.contains(form))
}

#[track_caller]
pub fn assert_no_secret(output: &str) {
    if let Some(form) = find_secret(output) {
        panic!("a secret shows as {form} in:\n{output}");
    }
}
