//! SSM's view of the node, through the AWS SDK.

use super::{Net, aws::credentials};
use aws_sdk_ssm::config::{Region, retry::RetryConfig};
use aws_sdk_ssm::error::SdkError;
use aws_sdk_ssm::types::InstanceInformationStringFilter;
use aws_sdk_ssm::{Client, Config};
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use hybrid_core::aws::profile::Keys;
use hybrid_core::aws::{Reply, Request, Service};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::secret::Secret;

/// The SDK's own client would know nothing of the host's proxy and CA bundle.
impl HttpConnector for Net {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let net = self.clone();
        let request = Request {
            method: "POST",
            url: request.uri().into(),
            headers: Secret::new(
                request
                    .headers()
                    .iter()
                    .map(|(name, value)| (name.into(), value.into()))
                    .collect(),
            ),
            body: request.body().bytes().unwrap_or_default().into(),
        };
        HttpConnectorFuture::new(async move {
            let reply = net
                .send(&request)
                .await
                .map_err(|error| ConnectorError::io(Finding::from(error).into()))?;
            let status = reply
                .status
                .try_into()
                .map_err(|error| ConnectorError::io(Box::new(error)))?;
            Ok(HttpResponse::new(
                status,
                SdkBody::from(reply.body.into_exposed()),
            ))
        })
    }
}

impl Net {
    /// `None` if SSM does not know the instance.
    pub async fn ping_status(
        &self,
        instance_id: &str,
        region: &str,
        keys: &Keys,
    ) -> Result<Option<String>, Finding> {
        let connector = SharedHttpConnector::new(self.clone());
        let config = Config::builder()
            .region(Region::new(region.to_owned()))
            .endpoint_url(self.endpoint(Service::Ssm, region, None))
            .credentials_provider(credentials(keys))
            .http_client(http_client_fn(move |_, _| connector.clone()))
            .retry_config(RetryConfig::disabled());
        let filter = InstanceInformationStringFilter::builder()
            .key("InstanceIds")
            .values(instance_id)
            .build();
        let call = Client::from_conf(config.build()).describe_instance_information();
        let mut instances = call
            .filters(filter.map_err(|_| no_answer())?)
            .into_paginator()
            .items()
            .send();
        let first = tokio::time::timeout(self.deadline, instances.next()).await;
        match first.map_err(|_| no_answer())? {
            None => Ok(None),
            Some(Ok(instance)) => Ok(Some(
                instance
                    .ping_status()
                    .map_or("unknown", |status| status.as_str())
                    .into(),
            )),
            Some(Err(SdkError::ServiceError(error))) if error.err().is_invalid_instance_id() => {
                Ok(None)
            }
            Some(Err(error)) => {
                let raw = error.raw_response().ok_or_else(no_answer)?;
                let body = hybrid_core::text::searchable(raw.body().bytes().unwrap_or_default());
                let reply = Reply {
                    status: raw.status().as_u16(),
                    body: Secret::new(body),
                    ..Reply::default()
                };
                Err(reply.accepted(Service::Ssm).err().unwrap_or_else(no_answer))
            }
        }
    }
}

fn no_answer() -> Finding {
    Code::Unreachable.at(
        Service::Ssm.name(),
        "it gave no readable answer in time",
        "run doctor again",
    )
}
