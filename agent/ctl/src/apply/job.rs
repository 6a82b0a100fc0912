//! The change of one node, from its offer to its record.

use super::offer;
use crate::cluster::nodes::{self, Gone};
use crate::cluster::records;
use crate::output;
use anyhow::{Context, bail};
use derive_more::Display;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::offer::{LIFE, Terms};
use hybrid_core::protocol::report::{Outcome, UpdateReport};
use hybrid_core::text::strip_controls;
use hybrid_fleet::cluster::node::Node;
use hybrid_fleet::file::Wanted;
use hybrid_fleet::plan::entry::Work;
use jiff::Timestamp;
use kube::Client;
use serde::Serialize;
use std::time::{Duration, Instant};

/// An agent whose watch has just failed may wait this long before it makes another.
const TIME_TO_ANSWER: Duration = Duration::from_secs(90);
/// For the rehearsal, the guard's start and a reboot, on top of the trial and its roll-back.
const MARGIN: Duration = Duration::from_mins(8);
/// Kubelet and the control plane write to the Node too.
const TRIES_TO_PATCH: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Display)]
#[serde(rename_all = "kebab-case")]
#[display(rename_all = "kebab-case")]
pub enum Ending {
    Applied,
    RolledBack,
    Refused,
    /// The node gave no result, or the cluster refused a write.
    Failed,
    /// Its trial had begun when `apply` ended.
    Unfinished,
    NotStarted,
    Skipped,
    Unchanged,
}

impl Ending {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            Self::RolledBack | Self::Refused | Self::Failed | Self::Unfinished
        )
    }
}

pub struct Job<'a> {
    wanted: &'a Wanted,
    work: &'a Work,
    has_changes: bool,
    /// The offer's hash.
    offered: Option<String>,
    started_at: Instant,
    /// What the node last said that it is doing.
    doing: Option<UpdateReport>,
}

impl<'a> Job<'a> {
    pub fn new(wanted: &'a Wanted, work: &'a Work, has_changes: bool) -> Self {
        Self {
            wanted,
            work,
            has_changes,
            offered: None,
            started_at: Instant::now(),
            doing: None,
        }
    }

    pub fn say(&self, what: impl std::fmt::Display) {
        output::note(format_args!("{}: {what}", self.wanted.member.name));
    }

    pub async fn begin(
        &mut self,
        client: &Client,
        allows_unguarded: bool,
        is_canary: bool,
    ) -> anyhow::Result<()> {
        let node = nodes::read_again(client, &self.work.node).await?;
        // The trial changes what the node reports, and an `apply` that follows this one must still know what to take off.
        records::write(client, &node, &self.work.labels_and_taints.before).await?;
        let Some((reported, changes)) = &self.work.offer else {
            return Ok(());
        };
        let terms = Terms {
            node_uid: node.uid().into(),
            is_ready: node.is_ready(),
            allows_unguarded,
            expires_at: Timestamp::now() + LIFE,
        };
        let update = self
            .wanted
            .update(reported, changes)
            .offer(terms)
            .context("this machine gives no random numbers")?;
        self.offered = Some(offer::make(client, &node, update.expose()).await?);
        if self.has_changes {
            self.say(if is_canary {
                "offered, as the first of its pool"
            } else {
                "offered"
            });
        }
        Ok(())
    }

    /// The result and its reason, once there is one.
    pub async fn poll(&mut self, client: &Client) -> anyhow::Result<Option<(Ending, String)>> {
        let node = match nodes::read_again(client, &self.work.node).await {
            Ok(node) => node,
            Err(error) if error.is::<Gone>() || self.is_overdue() => return Err(error),
            Err(_) => return Ok(None),
        };
        if self.offered.is_none() {
            return self.finish(client, node, None).await.map(Some);
        }
        let update = node.report().and_then(|report| report.update);
        if let Some(update) = update {
            let (is_ours, reason) = (
                Some(&update.offer) == self.offered.as_ref(),
                strip_controls(&update.reason),
            );
            match update.result {
                Some(_) if !is_ours => {}
                Some(Outcome::Applied) => {
                    return self.finish(client, node, Some(reason)).await.map(Some);
                }
                Some(Outcome::RolledBack) => return Ok(Some((Ending::RolledBack, reason))),
                Some(Outcome::Refused) => return Ok(Some((Ending::Refused, reason))),
                None if self.doing.replace(update.clone()).as_ref() == Some(&update) => {}
                None if is_ours => self.say(reason),
                None => self.say(format!("waiting for an earlier update, which is {reason}")),
            }
        }
        if self.is_overdue() {
            let what = if self.doing.is_some() {
                "has given no result"
            } else {
                "has not taken the offer"
            };
            bail!(
                "the node {what} in {} s; see `hybridctl status`, and the VM's console",
                self.started_at.elapsed().as_secs()
            );
        }
        Ok(None)
    }

    fn is_overdue(&self) -> bool {
        let timeout = self
            .wanted
            .outline
            .update_timeout()
            .unwrap_or_default()
            .unsigned_abs();
        let trials = 1 + u32::from(self.work.is_busy);
        self.started_at.elapsed()
            > if self.doing.is_some() {
                (timeout * 2 + MARGIN) * trials
            } else {
                TIME_TO_ANSWER
            }
    }

    /// `verdict` is the node's reason for passing the update, if it was offered one.
    async fn finish(
        &self,
        client: &Client,
        mut node: Node,
        verdict: Option<String>,
    ) -> anyhow::Result<(Ending, String)> {
        let (labels_and_taints, mut record) = (
            &self.work.labels_and_taints,
            self.work.labels_and_taints.after(),
        );
        if let Some(reported) = node.outline().filter(|_| verdict.is_some()) {
            let both = |(item, ours): (&Item, &String)| {
                Some((
                    item.clone(),
                    [ours.clone(), reported.secret_hashes.get(item)?.clone()],
                ))
            };
            record.secret_hashes = self
                .wanted
                .outline
                .secret_hashes
                .iter()
                .filter_map(both)
                .collect();
        }
        let mut tries = 0;
        while let Some(patch) = labels_and_taints.patch(&node) {
            tries += 1;
            match nodes::patch(client, &node, patch, "set the Node's labels and taints").await {
                Ok(_) => break,
                Err(error) if tries == TRIES_TO_PATCH => return Err(error),
                Err(_) => node = nodes::read_again(client, &node).await?,
            }
        }
        records::write(client, &node, &record).await?;
        let was_tried = self.has_begun();
        Ok(match verdict {
            _ if !was_tried && tries > 0 => {
                (Ending::Applied, "its labels and taints are set".into())
            }
            Some(reason) if was_tried || self.has_changes => (Ending::Applied, reason),
            _ => (Ending::Unchanged, String::new()),
        })
    }

    /// Whether the node has said that it is at work on an update.
    pub fn has_begun(&self) -> bool {
        self.doing.is_some()
    }

    pub fn has_offered(&self) -> bool {
        self.offered.is_some()
    }

    /// Also for an offer that was only partly made.
    pub async fn withdraw(&self, client: &Client) {
        if self.work.offer.is_some()
            && let Err(error) = offer::erase(client, &self.work.node).await
        {
            self.say(format_args!(
                "the next apply erases its offer, since this one could not: {error}"
            ));
        }
    }
}
