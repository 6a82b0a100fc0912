use crate::input::*;
use hybrid_core::aws::{Endpoints, Service, session::SessionRequest};
use hybrid_core::bottlerocket::settings::{CONFIG, Settings};
use hybrid_core::pki::Pair;
use hybrid_core::text::to_base64;
use serde_json::Value;

#[test]
fn the_recorded_requests_are_reproduced() {
    for name in [
        "rsa2048",
        "rsa2048-chain",
        "p256",
        "p256-chain",
        "rsa2048-custom-endpoint",
    ] {
        let file = |file: &str| {
            repository_file(&format!(
                "e2e/fixtures/recorded/rolesanywhere/{name}/{file}"
            ))
        };
        let input: Value = serde_json::from_str(&file("input.json")).unwrap();
        let text = |key: &str| input[key].as_str().map(String::from);
        let certificates = file("cert.pem")
            + &if name.ends_with("chain") {
                file("chain.pem")
            } else {
                String::new()
            };
        let request = SessionRequest {
            pair: Pair::read(
                (certificates.as_bytes(), ""),
                (file("test-key.pem").as_bytes(), ""),
                &mut Default::default(),
            )
            .unwrap(),
            region: text("region").unwrap(),
            endpoint: None,
            trust_anchor_arn: text("trustAnchorArn").unwrap(),
            profile_arn: text("profileArn").unwrap(),
            role_arn: text("roleArn").unwrap(),
            session_name: text("roleSessionName"),
            duration_seconds: input["durationSeconds"].as_u64().unwrap() as u32,
        };
        let endpoint = text("endpoint")
            .unwrap_or(Endpoints::default().url(Service::RolesAnywhere, &request.region));
        let extra = serde_json::from_value(input["extraSignedHeaders"].clone()).unwrap();
        let signed = request
            .sign(&endpoint, text("time").unwrap().parse().unwrap(), extra)
            .unwrap();
        assert_eq!(signed.string_to_sign, file("string-to-sign.txt"), "{name}");

        let (_, authorization) = signed
            .request
            .headers
            .expose()
            .iter()
            .find(|(name, _)| name == "authorization")
            .unwrap();
        let (claim, signature) = authorization.split_once("Signature=").unwrap();
        assert!(
            file("request.http").contains(if name.starts_with("rsa") {
                authorization
            } else {
                claim
            }),
            "{name}"
        );
        if name.starts_with("p256") {
            let (_, leaf) = x509_parser::parse_x509_certificate(&request.pair.leaf.der).unwrap();
            let algorithm = &aws_lc_rs::signature::ECDSA_P256_SHA256_ASN1;
            let key = aws_lc_rs::signature::UnparsedPublicKey::new(
                algorithm,
                &leaf.public_key().subject_public_key.data,
            );
            key.verify(
                signed.string_to_sign.as_bytes(),
                &hex::decode(signature).unwrap(),
            )
            .unwrap();
        }
    }
}

#[test]
fn every_partition_has_its_domain() {
    for (region, domain) in [
        ("us-gov-west-1", "amazonaws.com"),
        ("cn-north-1", "amazonaws.com.cn"),
        ("eusc-de-east-1", "amazonaws.eu"),
        ("us-iso-east-1", "c2s.ic.gov"),
        ("us-isob-east-1", "sc2s.sgov.gov"),
        ("us-isof-south-1", "csp.hci.ic.gov"),
        ("eu-isoe-west-1", "cloud.adc-e.uk"),
    ] {
        assert_eq!(
            Endpoints::default().url(Service::RolesAnywhere, region),
            format!("https://rolesanywhere.{region}.{domain}")
        );
    }
}

#[test]
fn aws_config_chooses_fips_and_dual_stack_endpoints() {
    use Service::*;
    for (options, service, region, host) in [
        (
            "use_fips_endpoint=false",
            Eks,
            "us-west-2",
            "eks.us-west-2.amazonaws.com",
        ),
        (
            "use_fips_endpoint=true",
            Eks,
            "us-west-2",
            "fips.eks.us-west-2.amazonaws.com",
        ),
        (
            "use_fips_endpoint = True",
            Ssm,
            "us-west-2",
            "ssm-fips.us-west-2.amazonaws.com",
        ),
        (
            "use_fips_endpoint=true",
            Sts,
            "us-gov-west-1",
            "sts.us-gov-west-1.amazonaws.com",
        ),
        (
            "use_fips_endpoint=true",
            RolesAnywhere,
            "us-gov-west-1",
            "rolesanywhere-fips.us-gov-west-1.amazonaws.com",
        ),
        (
            "use_dualstack_endpoint=true",
            RolesAnywhere,
            "cn-north-1",
            "rolesanywhere.cn-north-1.api.amazonwebservices.com.cn",
        ),
        (
            "use_dualstack_endpoint=true\nuse_fips_endpoint=true",
            Eks,
            "us-east-1",
            "eks-fips.us-east-1.api.aws",
        ),
    ] {
        let live = Settings::of(CONFIG, to_base64(format!("[default]\n{options}\n")));
        assert_eq!(
            Endpoints::of(&live).url(service, region),
            format!("https://{host}")
        );
    }
}
