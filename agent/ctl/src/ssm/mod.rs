//! The commands that talk to SSM, with the usual AWS profiles and variables.

pub mod activation;
pub mod instances;

use anyhow::{Context, anyhow};
use aws_config::{Region, SdkConfig};
use aws_sdk_ssm::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_ssm::primitives::DateTime;
use hybrid_core::aws::plain_words;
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
