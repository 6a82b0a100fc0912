//! The Lease that keeps two operators apart. Whether its holder lives is told by whether it is
//! renewed, so no two clocks are compared.

use super::objects::LEASE;
use crate::output;
use anyhow::{Context, bail};
use hybrid_core::text::strip_controls;
use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const NAME: &str = "apply";
const BETWEEN_RENEWALS: Duration = Duration::from_secs(2);
const LIFE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(250);

pub struct Lock {
    lease: Value,
    renewed_at: Instant,
}

/// The API takes exactly six decimals.
fn now() -> String {
    format!("{:.6}", Timestamp::now())
}

/// The name by which the cluster knows the operator, and where to find the process.
async fn identity(client: &Client) -> String {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let path = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
    let answer = super::post(client, path, &review).await.unwrap_or_default();
    let login = std::env::var("USER").map_or(String::new(), |user| format!(" of {user}"));
    let user = answer["status"]["userInfo"]["username"]
        .as_str()
        .unwrap_or("an operator");
    format!("{user} (process {}{login})", std::process::id())
}

impl Lock {
    pub async fn take(client: &Client) -> anyhow::Result<Self> {
        Self::take_within(client, Duration::ZERO).await
    }

    /// Waits this long for a holder that still runs.
    pub async fn take_within(client: &Client, patience: Duration) -> anyhow::Result<Self> {
        let started = Instant::now();
        let spec = json!({"holderIdentity": identity(client).await, "leaseDurationSeconds": LIFE.as_secs(), "acquireTime": now(), "renewTime": now()});
        let mut ours = LEASE.object(NAME, "lock", None, json!({"spec": spec}));
        let mut first_seen: Option<(Value, Instant)> = None;
        loop {
            let taken = match LEASE.get(client, NAME).await? {
                None => {
                    ours["metadata"]["resourceVersion"].take();
                    LEASE.create(client, &ours).await?
                }
                Some(theirs) => {
                    let [holder, since] = ["holderIdentity", "acquireTime"].map(|key| {
                        strip_controls(theirs["spec"][key].as_str().unwrap_or_default())
                    });
                    let version = &theirs["metadata"]["resourceVersion"];
                    ours["metadata"]["resourceVersion"] = version.clone();
                    let (first, at) = first_seen.get_or_insert_with(|| {
                        if !holder.is_empty() {
                            output::note(format_args!("{holder} holds the lock. Waiting up to {} s to see whether that run has ended.", patience.max(LIFE).as_secs()));
                        }
                        (version.clone(), Instant::now())
                    });
                    if holder.is_empty() || (first == version && at.elapsed() > LIFE) {
                        LEASE.replace(client, &ours).await?
                    } else if first == version {
                        None
                    } else if started.elapsed() < patience {
                        (*first, *at) = (version.clone(), Instant::now());
                        None
                    } else {
                        bail!(
                            "{holder} is applying changes to this cluster, and has held the lock since {since:.19}Z; wait until that has ended"
                        );
                    }
                }
            };
            match taken {
                Some(lease) => {
                    return Ok(Self {
                        lease,
                        renewed_at: Instant::now(),
                    });
                }
                None => tokio::time::sleep(POLL).await,
            }
        }
    }

    /// Renews it when that is due. `false` while the cluster does not answer, and an error once it is lost.
    pub async fn is_held(&mut self, client: &Client) -> anyhow::Result<bool> {
        if self.renewed_at.elapsed() < BETWEEN_RENEWALS {
            return Ok(true);
        }
        match self.renew(client).await {
            Ok(true) => Ok(true),
            Ok(false) => bail!(
                "another hybridctl has taken the lock; the trials that have begun end by themselves"
            ),
            Err(_) if self.renewed_at.elapsed() < LIFE * 4 => Ok(false),
            Err(error) => Err(error)
                .context("the trials that have begun end by themselves; run this again later"),
        }
    }

    /// Renews it beside other work, and ends only when it is lost.
    pub async fn keep(&mut self, client: &Client) {
        while self.is_held(client).await.is_ok() {
            tokio::time::sleep(POLL).await;
        }
    }

    async fn renew(&mut self, client: &Client) -> anyhow::Result<bool> {
        let Some(renewed) = self.write(client, "renewTime", now().into()).await? else {
            return Ok(false);
        };
        (self.lease, self.renewed_at) = (renewed, Instant::now());
        Ok(true)
    }

    /// If this fails, the next run waits for the Lease to run out.
    pub async fn release(self, client: &Client) {
        let _ = self.write(client, "holderIdentity", Value::Null).await;
    }

    /// `None` if the Lease is no longer ours.
    async fn write(
        &self,
        client: &Client,
        key: &str,
        value: Value,
    ) -> anyhow::Result<Option<Value>> {
        let is_ours = |lease: &Value| {
            ["holderIdentity", "acquireTime"]
                .iter()
                .all(|key| lease["spec"][key] == self.lease["spec"][key])
        };
        // A renewal that was cut short may have changed its version, even since this read.
        while let Some(mut lease) = LEASE.get(client, NAME).await?.filter(is_ours) {
            lease["spec"][key] = value.clone();
            if let Some(written) = LEASE.replace(client, &lease).await? {
                return Ok(Some(written));
            }
        }
        Ok(None)
    }
}
