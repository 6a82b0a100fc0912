//! A machine's first-boot settings.

use crate::config::{Config, read};
use crate::kubectl::{Cluster, OWNER};
use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use serde_json::{Value, json};
use std::io::Write;
use std::time::{Duration, SystemTime};

const EC2_LIMIT: usize = 16 << 10;

/// A NodeConfig's `hybrid` table, and the files that go with it.
pub struct Credentials(Value, Value);

impl Credentials {
    pub fn activation(id: &str, code: &str) -> Self {
        Self(
            json!({"ssm": {"activationId": id, "activationCode": code}}),
            json!([]),
        )
    }

    /// Issues a certificate that is good for a day.
    pub fn certificate(config: &Config, name: &str) -> anyhow::Result<Self> {
        let roles = &config.roles_anywhere;
        let issuer = Issuer::from_ca_cert_pem(
            &read(&roles.ca_certificate_file)?,
            KeyPair::from_pem(&read(&roles.ca_key_file)?)?,
        )?;
        let mut parameters = CertificateParams::default();
        parameters.distinguished_name.push(DnType::CommonName, name);
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.not_before = (SystemTime::now() - Duration::from_hours(1)).into();
        parameters.not_after = (SystemTime::now() + Duration::from_hours(24)).into();
        let key = KeyPair::generate()?;
        let role = json!({
            "nodeName": name,
            "trustAnchorArn": roles.trust_anchor_arn,
            "profileArn": roles.profile_arn,
            "roleArn": roles.role_arn,
        });
        let files = json!([
            {"path": "/etc/iam/pki/server.pem", "content": parameters.signed_by(&key, &issuer)?.pem()},
            {"path": "/etc/iam/pki/server.key", "content": key.serialize_pem()},
        ]);
        Ok(Self(json!({"iamRolesAnywhere": role}), files))
    }
}

pub fn gzipped(
    config: &Config,
    cluster: &Cluster,
    owner: &str,
    Credentials(hybrid, files): Credentials,
) -> anyhow::Result<Vec<u8>> {
    let spec = json!({"cluster": {"name": config.cluster, "region": config.region, "cidr": cluster.cidr}, "hybrid": hybrid});
    let node_config =
        json!({"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec});
    let user_data = format!("{node_config}\n---\n{}", json!({"write_files": files}));
    let settings = json!({"settings": {
        "kubernetes": {
            "cluster-name": config.cluster,
            "api-server": cluster.endpoint,
            "cluster-certificate": cluster.authority,
            // Else the boot asks the EC2 API for a name, and stops for want of credentials.
            "hostname-override": "placeholder",
            "node-labels": {OWNER: owner},
        },
        "host-containers": {
            "control": {"source": config.control_image},
            "hybrid-setup": {"enabled": true, "superpowered": true, "source": config.image, "user-data": BASE64_STANDARD.encode(user_data)},
        },
    }});
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    encoder.write_all(toml::to_string(&settings)?.as_bytes())?;
    let bytes = encoder.finish()?;
    anyhow::ensure!(
        bytes.len() <= EC2_LIMIT,
        "the user data is past EC2's limit of 16 KB"
    );
    Ok(bytes)
}
