//! The commands that talk to SSM, with the usual AWS profiles and variables.

pub mod activation;
pub mod instances;
pub mod own_activations;

use anyhow::{Context, anyhow};
use aws_config::{Region, SdkConfig};
use aws_sdk_ssm::config::SharedHttpClient;
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::primitives::DateTime;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Connector, proxy::ProxyConfig};
use hybrid_core::aws::plain_words;
use hybrid_core::pki;
use std::path::Path;
use std::{error::Error, time::Duration};

#[derive(clap::Args)]
pub struct Arguments<C: clap::Subcommand> {
    #[command(subcommand)]
    pub command: C,
    #[command(flatten)]
    pub account: Account,
}

#[derive(Clone, clap::Args)]
pub struct Account {
    /// The AWS region [default: from the fleet file, AWS_REGION or the profile]
    #[arg(long, global = true)]
    pub region: Option<String>,
    /// The AWS profile [default: from AWS_PROFILE]
    #[arg(long, global = true)]
    profile: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

pub struct Session {
    config: SdkConfig,
    pub region: String,
    ssm: aws_sdk_ssm::Client,
    json: bool,
}

impl Account {
    pub fn in_region(region: &str) -> Self {
        Self {
            region: Some(region.into()),
            profile: None,
            json: false,
        }
    }

    pub async fn session(self) -> anyhow::Result<Session> {
        let deadline = aws_config::timeout::TimeoutConfig::builder()
            .operation_attempt_timeout(Duration::from_secs(30));
        let mut loader = aws_config::defaults(aws_config::BehaviorVersion::latest())
            .timeout_config(deadline.build());
        if let Some(region) = self.region {
            loader = loader.region(Region::new(region));
        }
        if let Some(profile) = self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            loader = loader.http_client(trusting(path.as_ref())?);
        }
        let config = loader.load().await;
        let region = config.region().map(ToString::to_string);
        Ok(Session {
            region: region.context("no region is set: give --region, or set AWS_REGION")?,
            ssm: aws_sdk_ssm::Client::new(&config),
            config,
            json: self.json,
        })
    }
}

/// A client that trusts only the CAs in this file, as the `aws` command would. The SDK does not know the variable.
fn trusting(path: &Path) -> anyhow::Result<SharedHttpClient> {
    let content = crate::files::read(path, 2 << 20)?;
    let pem = pki::certificates_pem(&pki::certificates(&content, "AWS_CA_BUNDLE")?);
    let context = TlsContext::builder()
        .with_trust_store(TrustStore::empty().with_pem_certificate(pem))
        .build()?;
    Ok(
        aws_smithy_http_client::Builder::new().build_with_connector_fn(
            move |settings, components| {
                let mut connector = Connector::builder().proxy_config(ProxyConfig::from_env());
                connector
                    .set_connector_settings(settings.cloned())
                    .set_sleep_impl(components.and_then(|all| all.sleep_impl()));
                connector
                    .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                    .tls_context(context.clone())
                    .build()
            },
        ),
    )
}

/// AWS's own message may quote the request, session token included.
fn refused<E: ProvideErrorMetadata + Error + 'static>(
    call: &str,
) -> impl Fn(SdkError<E>) -> anyhow::Error {
    move |error| match error.code() {
        Some(code) => {
            let message = plain_words(error.message().unwrap_or_default());
            anyhow!(
                "AWS refused {call}: {code} ({message}); check your credentials, permissions and arguments"
            )
        }
        None => {
            let causes = std::iter::successors(error.source(), |&cause| cause.source())
                .map(ToString::to_string);
            anyhow!(
                "{call} failed: {}; check your AWS credentials and network",
                causes.collect::<Vec<_>>().join(": ")
            )
        }
    }
}

fn timestamp(time: Option<&DateTime>) -> Option<jiff::Timestamp> {
    jiff::Timestamp::from_second(time?.secs()).ok()
}
