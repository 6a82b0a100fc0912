//! Ways to make user-data, and to read it.

use crate::disk::START;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::check::Target;
use hybrid_core::spec::Spec;
use hybrid_core::text::to_base64;
use hybrid_core::userdata::{self, Checked};
use serde_json::{Value, json};
use std::io::Write;

pub const TARGET: Target = Target {
    os_version: None,
    variant: None,
    allow_unknown: false,
    now: START,
};
pub const HEAD: &str = "kind: NodeConfig\nspec:\n  cluster: {name: lab, region: us-west-2}\n";

pub fn repository_file(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn case(name: &str) -> String {
    repository_file(&format!("e2e/fixtures/cases/{name}"))
}

pub fn read(bytes: impl AsRef<[u8]>) -> Checked {
    userdata::read(
        bytes.as_ref(),
        &TARGET.context("input", &Settings::default()),
    )
}

#[track_caller]
pub fn accepted(bytes: impl AsRef<[u8]>) -> Spec {
    let Checked { spec, findings } = read(bytes);
    spec.unwrap_or_else(|| panic!("{findings:#?}"))
}

#[track_caller]
pub fn assert_refused(bytes: impl AsRef<[u8]>, naming: &str) {
    let errors: Vec<String> = read(bytes)
        .findings
        .errors
        .iter()
        .map(ToString::to_string)
        .collect();
    assert!(
        errors.iter().any(|error| error.contains(naming)),
        "{naming}: {errors:#?}"
    );
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Each part is a media type, with any further headers, and a body.
pub fn mime(boundary: &str, parts: &[(&str, &str)]) -> String {
    let part =
        |(kind, body): &(&str, &str)| format!("--{boundary}\nContent-Type: {kind}\n\n{body}\n");
    let parts: String = parts.iter().map(part).collect();
    format!(
        "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=\"{boundary}\"\n\n{parts}--{boundary}--\n"
    )
}

const ARN: &str = "arn:aws:rolesanywhere:us-west-2:111122223333";
const ROLE_ARN: &str = "arn:aws:iam::111122223333:role/a";

/// A NodeConfig's `iamRolesAnywhere`.
pub fn role(node_name: &str) -> Value {
    json!({
        "nodeName": node_name,
        "trustAnchorArn": format!("{ARN}:trust-anchor/a"),
        "profileArn": format!("{ARN}:profile/a"),
        "roleArn": ROLE_ARN,
    })
}

/// An operator's own `aws.config`, as base64. Its command has the same role and ends in `flags`.
pub fn helper_config(flags: &str) -> String {
    to_base64(format!(
        "[default]\ncredential_process = aws_signing_helper credential-process \
         --trust-anchor-arn {ARN}:trust-anchor/a --profile-arn {ARN}:profile/a \
         --role-arn {ROLE_ARN} {flags}\n"
    ))
}
