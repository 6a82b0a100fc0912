//! Finds a planted secret in any output.

use crate::{base64, fixture};
use memchr::memmem::Finder;
use std::sync::{LazyLock, RwLock};

/// In each secret that a test or a stand-in makes up.
pub const SECRET_MARKER: &str = "s3cr3tmarker";

static PLANTED: LazyLock<RwLock<Vec<Finder>>> = LazyLock::new(|| {
    let key = |name| private_part(&fixture(&format!("cases/pki/{name}.key")));
    let keys = ["node", "rsa", "site-node"].map(key);
    let words = [SECRET_MARKER, ACTIVATION_CODE, "PRIVATE KEY-----"].map(String::from);
    RwLock::new(
        keys.iter()
            .chain(&words)
            .flat_map(|secret| finders(secret))
            .collect(),
    )
});

pub const ACTIVATION_CODE: &str = "Example/Code+0123456";

fn finders(secret: &str) -> impl Iterator<Item = Finder<'static>> + use<> {
    disguises(secret)
        .into_iter()
        .map(|form| Finder::new(&form).into_owned())
}

/// From now on, a piece of this key's PEM counts as a leak.
pub fn plant_key(key: &str) {
    PLANTED.write().unwrap().extend(finders(&private_part(key)));
}

/// An EC key has its secret near its start, and an RSA key in its second half.
fn private_part(key: &str) -> String {
    let lines: Vec<&str> = key.lines().filter(|line| !line.starts_with('-')).collect();
    match lines[..] {
        [first, ..] if lines.len() < 10 => first[48..].into(),
        _ => lines[lines.len() - 3][..16].into(),
    }
}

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
    let forms = PLANTED.read().unwrap();
    let shows = |form: &&Finder| form.find(output.as_bytes()).is_some();
    Some(String::from_utf8_lossy(forms.iter().find(shows)?.needle()).into())
}

#[track_caller]
pub fn assert_no_secret(output: &str) {
    if let Some(form) = find_secret(output) {
        panic!("a secret shows as {form} in:\n{output}");
    }
}
