//! The few AWS calls that the agent makes, always with explicit credentials.

use super::Net;
use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    SignableBody, SignableRequest, SignatureLocation, SigningSettings, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use hybrid_core::aws::Service;
use hybrid_core::aws::session::{self, SessionRequest};
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::cluster::Described;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_core::secret::Secret;
use jiff::Timestamp;
use reqwest::Url;
use std::time::Duration;

const CALLER_IDENTITY: &str = "Action=GetCallerIdentity&Version=2011-06-15";

fn credentials(keys: &Keys) -> Credentials {
    let token = Some(keys.token.expose().clone());
    Credentials::new(keys.id.expose(), keys.secret.expose(), token, None, "node")
}

impl Net {
    /// The environment outranks the endpoint that the signing helper is `configured` with.
    pub fn endpoint(&self, service: Service, region: &str, configured: Option<&str>) -> String {
        let names = [
            format!("AWS_ENDPOINT_URL_{}", service.to_string().to_uppercase()),
            "AWS_ENDPOINT_URL".into(),
        ];
        let set = names
            .iter()
            .find_map(|name| std::env::var(name).ok().filter(|url| !url.is_empty()));
        let url = set
            .or(configured.map(Into::into))
            .unwrap_or_else(|| self.endpoints.url(service, region));
        url.trim_end_matches('/').into()
    }

    pub async fn create_session(&self, request: &SessionRequest) -> Result<Issued, CallError> {
        let endpoint = self.endpoint(
            Service::RolesAnywhere,
            &request.region,
            request.endpoint.as_deref(),
        );
        let signed = request.sign(&endpoint, Timestamp::now(), Default::default());
        let reply = self
            .send(&signed.map_err(CallError::Garbled)?.request)
            .await?;
        request.check_name(&reply).map_err(CallError::Refused)?;
        session::read_reply(reply.clone(), Timestamp::now())
            .map_err(|finding| CallError::of(&reply, finding))
    }

    pub async fn describe_cluster(
        &self,
        name: &str,
        region: &str,
        keys: &Keys,
    ) -> Result<Described, CallError> {
        let endpoint = self.endpoint(Service::Eks, region, None);
        let request = Request::get(format!("{endpoint}/clusters/{name}"));
        let reply = self.call(Service::Eks, region, keys, request).await?;
        Described::read(&reply.json()["cluster"], Service::Eks).map_err(CallError::Garbled)
    }

    pub async fn caller_arn(&self, region: &str, keys: &Keys) -> Result<String, Finding> {
        let url = self.endpoint(Service::Sts, region, None) + "/";
        let request = Request::post(url, "application/x-www-form-urlencoded", CALLER_IDENTITY);
        let not_from_sts = || {
            let cause = "the answer is not one of STS's";
            Code::Unreachable.at("sts", cause, "check any proxy in between")
        };
        match self.call(Service::Sts, region, keys, request).await {
            Ok(reply) => reply
                .element("Arn")
                .map(Into::into)
                .ok_or_else(not_from_sts),
            Err(CallError::Garbled(_)) => Err(not_from_sts()),
            Err(other) => Err(other.into()),
        }
    }

    async fn call(
        &self,
        service: Service,
        region: &str,
        keys: &Keys,
        request: Request,
    ) -> Result<Reply, CallError> {
        let request = signed(
            service,
            region,
            keys,
            request,
            SigningSettings::default(),
            Timestamp::now(),
        );
        let reply = self.send(&request.map_err(CallError::Garbled)?).await?;
        reply
            .clone()
            .accepted(service)
            .map_err(|finding| CallError::of(&reply, finding))
    }

    /// What `aws-iam-authenticator token` would give kubelet.
    pub fn cluster_token(
        &self,
        cluster: &str,
        region: &str,
        keys: &Keys,
        at: Timestamp,
    ) -> Result<Secret, Finding> {
        let endpoint = self.endpoint(Service::Sts, region, None);
        let request =
            Request::get(format!("{endpoint}/?{CALLER_IDENTITY}")).header("x-k8s-aws-id", cluster);
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(Duration::from_secs(60));
        let url = signed(Service::Sts, region, keys, request, settings, at)?.url;
        Ok(Secret::new(format!(
            "k8s-aws-v1.{}",
            BASE64_URL_SAFE_NO_PAD.encode(url)
        )))
    }
}

pub(super) fn signed(
    service: Service,
    region: &str,
    keys: &Keys,
    request: Request,
    settings: SigningSettings,
    at: Timestamp,
) -> Result<Request, Finding> {
    let (identity, name) = (credentials(keys).into(), service.to_string());
    let with_signature = || {
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(&name);
        let time = std::time::UNIX_EPOCH.checked_add(at.as_duration().try_into().ok()?)?;
        let parameters = parameters.time(time).settings(settings).build().ok()?;
        let mut headers = request.headers.expose().clone();
        let given = headers
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()));
        let signable = SignableRequest::new(
            request.method,
            &request.url,
            given,
            SignableBody::Bytes(request.body.as_bytes()),
        );
        let (additions, _) = sign(signable.ok()?, &parameters.into()).ok()?.into_parts();
        headers.extend(
            additions
                .headers()
                .map(|(name, value)| (name.into(), value.into())),
        );
        let mut url = Url::parse(&request.url).ok()?;
        for (name, value) in additions.params() {
            url.query_pairs_mut().append_pair(name, value);
        }
        Some(Request {
            url: url.into(),
            headers: Secret::new(headers),
            ..request.clone()
        })
    };
    with_signature().ok_or_else(|| {
        let cause = "its endpoint is not a URL";
        Code::BadValue.at(service, cause, "check the region and AWS_ENDPOINT_URL")
    })
}
