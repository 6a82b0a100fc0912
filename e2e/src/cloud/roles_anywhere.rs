//! `CreateSession`: it checks the signature, the chain and the clock.

use super::Cloud;
use super::signatures::Claim;
use crate::http::{Request, Response};
use crate::settings_file::{PROFILE, ROLE, TRUST_ANCHOR};
use crate::unbase64;
use aws_lc_rs::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use jiff::SignedDuration;
use serde_json::{Value, json};
use x509_parser::{certificate::X509Certificate, parse_x509_certificate, time::ASN1Time};

impl Cloud {
    /// Roles Anywhere's verdict on a leaf and its intermediates, all DER. Gives the session name.
    pub fn admit_certificate(
        &self,
        leaf: &[u8],
        intermediates: &[Vec<u8>],
        session_name: Option<&str>,
    ) -> Result<String, String> {
        fn parse(der: &[u8]) -> Option<X509Certificate<'_>> {
            Some(parse_x509_certificate(der).ok()?.1)
        }
        let leaf = parse(leaf).ok_or("Malformed certificate")?;
        let signs = leaf
            .key_usage()
            .ok()
            .flatten()
            .is_some_and(|u| u.value.digital_signature());
        if leaf.is_ca() || !signs {
            return Err("Untrusted certificate. Insufficient certificate".into());
        }
        let issued = |issuer: &X509Certificate, subject: &X509Certificate| {
            issuer.is_ca()
                && subject.validity().is_valid_at(ASN1Time::now())
                && subject.verify_signature(Some(issuer.public_key())).is_ok()
        };
        let mut anchors = self.trust_anchors.iter().filter_map(|der| parse(der));
        let mut path = vec![leaf.clone()];
        let offered: Vec<_> = intermediates.iter().filter_map(|der| parse(der)).collect();
        for _ in 0..offered.len().min(5) {
            let parent = offered.iter().find(|ca| issued(ca, path.last().unwrap()));
            path.extend(parent.cloned());
        }
        if !anchors.any(|anchor| path.iter().any(|subject| issued(&anchor, subject))) {
            return Err("Untrusted signing certificate".into());
        }
        let name = session_name.map_or_else(|| format!("{:x}", leaf.serial), String::from);
        let common_name = leaf.subject().iter_common_name().next();
        if self.session_name_must_be_cn
            && common_name.and_then(|cn| cn.as_str().ok()) != Some(&name)
        {
            return Err(format!(
                "Unable to assume role for {}",
                crate::settings_file::ROLE
            ));
        }
        Ok(name)
    }

    /// The leaf, if it signed the request within five minutes of now.
    pub fn certificate_that_signed(&self, request: &Request) -> Result<Vec<u8>, String> {
        let claim = Claim::of(request).ok_or("Missing authentication")?;
        claim.check_time(self.now())?;
        let der = unbase64(request.header("x-amz-x509")).ok_or("Malformed certificate")?;
        let (_, leaf) = parse_x509_certificate(&der).map_err(|_| "Malformed certificate")?;
        let key = &leaf.public_key().subject_public_key.data;
        let algorithm: &dyn VerificationAlgorithm = match (&*claim.algorithm, key.len()) {
            ("AWS4-X509-RSA-SHA256", _) => &signature::RSA_PKCS1_2048_8192_SHA256,
            ("AWS4-X509-ECDSA-SHA256", 65) => &signature::ECDSA_P256_SHA256_ASN1,
            ("AWS4-X509-ECDSA-SHA256", 97) => &signature::ECDSA_P384_SHA256_ASN1,
            ("AWS4-X509-ECDSA-SHA256", _) => &signature::ECDSA_P521_SHA256_ASN1,
            _ => return Err("Invalid signature".into()),
        };
        let mut x509_headers = request
            .headers
            .keys()
            .filter(|name| name.starts_with("x-amz-x509"));
        let valid = x509_headers.all(|name| claim.signed_headers.contains(name))
            && claim.key_id == leaf.serial.to_string()
            && claim
                .scope
                .ends_with("/us-west-2/rolesanywhere/aws4_request")
            && UnparsedPublicKey::new(algorithm, key)
                .verify(claim.string_to_sign.as_bytes(), &claim.signature)
                .is_ok();
        valid
            .then_some(der.clone())
            .ok_or("Invalid signature".into())
    }

    pub(super) fn create_session(&mut self, request: &Request) -> Response {
        let refuse = |status, kind: &str, message: &str| {
            Response::json(status, json!({"message": message})).with(
                "x-amzn-errortype",
                format!("{kind}:http://internal.example/"),
            )
        };
        let body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let query = request.query();
        let is = |name: &str, arn| {
            query.get(name).map(String::as_str).or(body[name].as_str()) == Some(arn)
        };
        let seconds = body["durationSeconds"].as_i64().unwrap_or(3600);
        if !(900..=43_200).contains(&seconds) {
            return refuse(400, "ValidationException", "The duration is out of range");
        }
        if !(is("trustAnchorArn", TRUST_ANCHOR) && is("profileArn", PROFILE) && is("roleArn", ROLE))
        {
            return refuse(404, "ResourceNotFoundException", "No such resource");
        }
        let chain = request.header("x-amz-x509-chain").split_terminator(',');
        let chain: Vec<Vec<u8>> = chain.filter_map(unbase64).collect();
        let leaf = self.certificate_that_signed(request);
        let name = match leaf.and_then(|leaf| {
            self.admit_certificate(&leaf, &chain, body["roleSessionName"].as_str())
        }) {
            Ok(name) => name,
            Err(why) => return refuse(403, "AccessDeniedException", &why),
        };
        let profiles_life = self.session_life;
        self.session_life = profiles_life.min(SignedDuration::from_secs(seconds));
        let session = self.open_session(&name);
        self.session_life = profiles_life;
        let mut answer: Value =
            serde_json::from_str(&crate::fixture("recorded/rolesanywhere/response-201.json"))
                .unwrap();
        answer["credentialSet"][0]["credentials"] = json!({
            "accessKeyId": session.key_id,
            "secretAccessKey": session.secret,
            "sessionToken": session.token,
            "expiration": session.expires_at,
        });
        answer["credentialSet"][0]["assumedRoleUser"]["arn"] = format!(
            "arn:aws:sts::111122223333:assumed-role/{}/{name}",
            self.role
        )
        .into();
        Response::json(201, answer)
    }
}
