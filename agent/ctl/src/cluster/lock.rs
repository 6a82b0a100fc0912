//! The Lease that keeps two operators of one fleet apart. Whether its holder lives is told by whether
//! it is renewed, so no two clocks are compared.

use super::objects;
use crate::output;
use anyhow::{anyhow, bail};
use hybrid_core::text::strip_controls;
use hybrid_fleet::file::DEFAULT_NAME;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::{Client, ResourceExt};
use std::time::{Duration, Instant};

const BETWEEN_RENEWALS: Duration = Duration::from_secs(2);
const LIFE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(250);
const TIME_TO_RELEASE: Duration = Duration::from_secs(3);

pub struct Lock {
    /// The name by which the cluster knows the operator.
    pub user: String,
    lease: Lease,
}

fn now() -> Option<MicroTime> {
    Some(MicroTime(k8s_openapi::jiff::Timestamp::now()))
}

async fn user(client: &Client) -> String {
    let review = super::post(client, &SelfSubjectReview::default())
        .await
        .ok();
    review
        .and_then(|review| review.status?.user_info?.username)
        .unwrap_or("an operator".into())
}

/// Who holds it, and since when.
fn holding(lease: &Lease) -> Option<(String, String)> {
    let spec = lease.spec.as_ref()?;
    let holder = spec
        .holder_identity
        .as_deref()
        .filter(|holder| !holder.is_empty())?;
    Some((
        strip_controls(holder),
        spec.acquire_time
            .as_ref()
            .map_or(String::new(), |time| time.0.to_string()),
    ))
}

impl Lock {
    /// Waits for as long as `patience` for a holder that still runs.
    pub async fn take(client: &Client, fleet: &str, patience: Duration) -> anyhow::Result<Self> {
        let (started, user) = (Instant::now(), user(client).await);
        let name = if fleet == DEFAULT_NAME {
            "apply".into()
        } else {
            format!("apply-{fleet}")
        };
        let login = std::env::var("USER")
            .or_else(|_| std::env::var("USERNAME"))
            .map_or(String::new(), |user| format!(" of {user}"));
        let spec = LeaseSpec {
            holder_identity: Some(format!("{user} (process {}{login})", std::process::id())),
            lease_duration_seconds: Some(LIFE.as_secs() as i32),
            acquire_time: now(),
            renew_time: now(),
            ..LeaseSpec::default()
        };
        let mut ours = Lease {
            metadata: objects::metadata(&name, "lock", None),
            spec: Some(spec),
        };
        let mut first_seen: Option<(Option<String>, Instant)> = None;
        loop {
            let theirs = objects::get::<Lease>(client, &name).await?;
            let version = theirs.as_ref().and_then(Lease::resource_version);
            ours.metadata.resource_version = version.clone();
            let taken = match theirs.as_ref().map(holding) {
                None => objects::create(client, &ours).await?,
                Some(None) => objects::replace(client, &ours).await?,
                Some(Some((holder, since))) => {
                    let (first, at) = first_seen.get_or_insert_with(|| {
                        output::note(format_args!("{holder} holds the lock. Waiting up to {} s to see whether that run has ended.", patience.max(LIFE).as_secs()));
                        (version.clone(), Instant::now())
                    });
                    if *first != version && started.elapsed() >= patience {
                        bail!(
                            "{holder} is applying changes to this fleet, and has held the lock since {since:.19}Z; wait until that has ended"
                        );
                    } else if *first != version {
                        (*first, *at) = (version, Instant::now());
                    }
                    if at.elapsed() > LIFE {
                        objects::replace(client, &ours).await?
                    } else {
                        None
                    }
                }
            };
            match taken {
                Some(lease) => return Ok(Self { user, lease }),
                None => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Renews it beside other work, and tells when each renewal was sent. It ends only when the lock is lost.
    pub async fn keep(&mut self, client: &Client, tell: impl Fn(Instant)) -> anyhow::Error {
        let mut renewed_at = Instant::now();
        while renewed_at.elapsed() < LIFE * 4 {
            tokio::time::sleep(BETWEEN_RENEWALS).await;
            let sent_at = Instant::now();
            match self.write(client, |spec| spec.renew_time = now()).await {
                Ok(true) => {
                    renewed_at = sent_at;
                    tell(sent_at);
                }
                Ok(false) => return anyhow!("another hybridctl has taken the lock"),
                Err(_) => {}
            }
        }
        anyhow!("the lock is lost, since the cluster has not answered for a minute")
    }

    /// If this fails, the next run waits for the Lease to run out.
    pub async fn release(mut self, client: &Client) {
        let _ = tokio::time::timeout(
            TIME_TO_RELEASE,
            self.write(client, |spec| spec.holder_identity = None),
        )
        .await;
    }

    /// `false` if the Lease is no longer ours.
    async fn write(&mut self, client: &Client, change: fn(&mut LeaseSpec)) -> anyhow::Result<bool> {
        let mut lease = self.lease.clone();
        loop {
            change(lease.spec.get_or_insert_default());
            if let Some(written) = objects::replace(client, &lease).await? {
                self.lease = written;
                return Ok(true);
            }
            // A renewal that was cut short may have changed its version.
            match objects::get(client, &lease.name_any()).await? {
                Some(read) if holding(&read) == holding(&self.lease) => lease = read,
                _ => return Ok(false),
            }
        }
    }
}
