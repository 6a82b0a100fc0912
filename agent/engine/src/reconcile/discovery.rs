//! The cluster's endpoint, CA and DNS address, where they come from `DescribeCluster`.
//!
//! EKS publishes a successor CA some time before it signs with it. A node that has not learnt it
//! by then is cut off, so the cluster is looked up at each start and daily, whoever gave the CA.

use super::pass::Pass;
use super::remote::{Pace, ROUTINE, Remote, URGENT};
use crate::calls::{Call, Subject};
use crate::store::record::Record;
use hybrid_core::aws_profile::Issued;
use hybrid_core::bottlerocket::settings::{
    API_SERVER, CLUSTER_CERTIFICATE, CLUSTER_DNS, CLUSTER_NAME, REGION, Settings, comparable,
};
use hybrid_core::cluster::{self, DISCOVERED, Described};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::CallError;
use hybrid_core::identity::claim::Claim;
use hybrid_core::secret::fingerprint;
use hybrid_core::spec::Spec;
use serde_json::Value;
use std::time::Duration;

/// With jitter, at most a day.
const BETWEEN_LOOKUPS: Duration = Duration::from_hours(20);
const LOOKUP: &str = "DescribeCluster";

/// Whether the NodeConfig names another cluster than the one that the host's settings are for.
pub fn is_moving(pass: &Pass) -> bool {
    let differs = |key| pass.settings.has(key) && pass.settings.get(key) != pass.known.get(key);
    // With linked credentials the region is never committed, so it may differ for good.
    differs(CLUSTER_NAME)
        || (pass.settings.has(CLUSTER_NAME) && differs(REGION) && !pass.has_linked_credentials)
}

/// Whether the NodeConfig leaves this setting to the host or to the lookup.
fn is_left_out(pass: &Pass, key: &str) -> bool {
    pass.spec
        .settings
        .as_ref()
        .is_some_and(|mapped| !mapped.has(key))
}

/// Whether the setting is left out, and the host has no value that holds for this cluster.
fn is_missing(pass: &Pass, key: &str) -> bool {
    // A DNS address of the operator's, such as a node-local cache's, suits any cluster.
    let is_operators =
        key == CLUSTER_DNS && pass.store.record.discovered.is_some() && !was_discovered(pass, key);
    let is_stale = key == CLUSTER_DNS
        && pass.store.record.stale_dns == pass.settings.get(key).map(fingerprint_of);
    is_left_out(pass, key)
        && (!pass.settings.has(key) || is_stale || (is_moving(pass) && !is_operators))
}

fn was_discovered(pass: &Pass, key: &str) -> bool {
    let recorded = pass
        .store
        .record
        .discovered
        .as_ref()
        .and_then(|all| all.get(key));
    recorded.is_some() && recorded == pass.settings.get(key).map(fingerprint_of).as_ref()
}

fn fingerprint_of(value: &Value) -> String {
    fingerprint(comparable(value).join(","))
}

/// A DNS address that earlier user-data gave belongs to its cluster, like one that was discovered.
pub fn note_earlier_dns(record: &mut Record, earlier: &Settings) {
    if let Some(address) = earlier.get(CLUSTER_DNS) {
        let discovered = record.discovered.get_or_insert_default();
        discovered.insert(CLUSTER_DNS.into(), fingerprint_of(address));
    }
}

/// What a fleet file no longer says of the cluster is the lookup's to replace.
pub fn note_dropped(record: &mut Record, earlier: &Spec, spec: &Spec, live: &Settings) {
    for key in DISCOVERED {
        if let Some(value) = live.get(key)
            && spec.options.updates
            && earlier.options.fleet_settings.contains(key)
            && !spec.gives(key)
        {
            record
                .discovered
                .get_or_insert_default()
                .insert(key.into(), fingerprint_of(value));
        }
    }
}

/// Whether the value is not the one that the lookup last gave.
pub fn was_replaced(record: &Record, key: &str, value: &Value) -> bool {
    let recorded = record.discovered.as_ref().and_then(|all| all.get(key));
    recorded.is_some_and(|recorded| *recorded != fingerprint_of(value))
}

pub fn is_needed(pass: &Pass) -> bool {
    DISCOVERED.into_iter().any(|key| is_missing(pass, key))
}

/// The settings that the agent takes from the lookup. `None` while the identity must wait for it.
pub fn reconcile(pass: &mut Pass, claim: &Claim, keys: Option<&Issued>) -> Option<Settings> {
    claim.name.as_ref().ok()?;
    let mut taken = find(pass, keys).map_err(|why| pass.report(why)).ok()?;
    let successor = pass.store.authorities.successor(&pass.known.with(&taken));
    taken.set(CLUSTER_CERTIFICATE, successor);
    Some(taken)
}

/// The settings that the agent takes from the lookup, or why the identity must wait for it.
pub fn find(pass: &mut Pass, keys: Option<&Issued>) -> Result<Settings, Finding> {
    let subject = name_and_region(pass).map(|[name, region]| Subject::Cluster(name, region));
    if subject != pass.memory.cluster_subject {
        (pass.memory.cluster_subject, pass.memory.cluster) = (subject, Remote::default());
    }
    if let Some(described) = pass.memory.cluster.value.clone() {
        return Ok(follow(pass, &described));
    }
    if !is_needed(pass) {
        return Ok(Settings::default());
    }
    look_up(pass, keys, URGENT);
    let of_session = pass
        .memory
        .sessions
        .values()
        .find_map(|session| session.remote.finding());
    let lacks_only_dns = !is_missing(pass, API_SERVER) && !is_missing(pass, CLUSTER_CERTIFICATE);
    Err(match pass.memory.cluster.finding().or(of_session) {
        Some(failure) if lacks_only_dns => {
            go_without_dns(pass, &failure.cause);
            return Ok(Settings::default());
        }
        Some(failure) => {
            let cause = format!(
                "the cluster's endpoint and CA are unknown: {}",
                failure.problem()
            );
            let remedy = format!("give them in the NodeConfig, or {}", failure.remedy);
            Code::DiscoveryFailed.at(LOOKUP, cause, remedy)
        }
        None if keys.is_some_and(|keys| keys.expires_at > pass.now.wall) => {
            let cause = "the agent is asking EKS for the cluster's endpoint, CA and service CIDR";
            Code::DiscoveryPending.at(LOOKUP, cause, "wait a few seconds")
        }
        None => {
            let cause = "the agent needs the node's credentials to look the cluster up";
            Code::NoCredentials.at(
                LOOKUP,
                cause,
                "run `hybrid-agent doctor` to see why there are none",
            )
        }
    })
}

/// The daily lookup of a node that has joined. It never holds up other work.
pub fn look_up_again(pass: &mut Pass, keys: Option<&Issued>) {
    let is_awaited = is_needed(pass) && pass.memory.cluster.value.is_none();
    if is_awaited {
        return;
    }
    let pace = match pass.memory.cluster.failure {
        // A role need not allow the lookup, and each refusal is an entry in the account's audit log.
        Some(CallError::Refused(_)) if !is_left_out(pass, CLUSTER_CERTIFICATE) => Pace {
            first: BETWEEN_LOOKUPS,
            while_answered: BETWEEN_LOOKUPS,
            ..ROUTINE
        },
        _ => ROUTINE,
    };
    if pass.plan.actions.is_empty() && !pass.plan.settling {
        look_up(pass, keys, pace);
    }
    let lookup = &pass.memory.cluster;
    if let Some(failure) = lookup.finding().filter(|_| lookup.keeps_failing()) {
        let cause = format!(
            "the agent cannot learn of a new CA for the cluster: {}",
            failure.problem()
        );
        pass.report(Code::ClusterUnchecked.at(LOOKUP, cause, failure.remedy));
    }
}

fn name_and_region(pass: &Pass) -> Option<[String; 2]> {
    // Where no setting has the region, the provider ID that the agent made has it.
    let of_id = || {
        pass.store
            .state
            .derived_provider_id
            .as_deref()?
            .split('/')
            .nth(3)
    };
    let region = pass.known.text(REGION).or_else(of_id)?;
    Some([
        hybrid_core::identity::cluster_name(&pass.known)
            .ok()?
            .into(),
        region.into(),
    ])
}

fn look_up(pass: &mut Pass, keys: Option<&Issued>, pace: Pace) {
    let keys = keys.filter(|issued| issued.expires_at > pass.now.wall);
    if let Some((issued, [name, region])) = keys.zip(name_and_region(pass)) {
        let keys = issued.keys.clone();
        let due = pass.memory.cluster.due(BETWEEN_LOOKUPS, pace);
        pass.call(due, Call::DescribeCluster { name, region, keys });
    }
}

/// The settings to take from the description. The others are the operator's, and are only
/// compared, though a new CA is learnt in any case.
fn follow(pass: &mut Pass, described: &Described) -> Settings {
    let found = described.settings();
    if !found.has(CLUSTER_DNS) && is_missing(pass, CLUSTER_DNS) {
        go_without_dns(pass, "the cluster names no service CIDR");
    }
    let trust = described.compare_authority(&pass.known);
    let mut recorded = pass.store.record.discovered.clone().unwrap_or_default();
    let mut taken = Settings::default();
    for (key, value) in found.iter().filter(|(key, _)| is_left_out(pass, key)) {
        let is_same = match key {
            CLUSTER_CERTIFICATE => trust == cluster::Trust::Whole,
            _ => pass.settings.get(key) == Some(value),
        };
        if is_same {
            recorded.extend(
                pass.settings
                    .get(key)
                    .map(|own| (key.into(), fingerprint_of(own))),
            );
        } else if is_missing(pass, key) || was_discovered(pass, key) {
            taken.set(key, value.clone());
        }
    }
    if found.has(CLUSTER_DNS) && pass.settings.get(CLUSTER_DNS) == found.get(CLUSTER_DNS) {
        pass.store.record.stale_dns = None;
    }
    if !is_moving(pass) {
        pass.store.record.discovered = Some(recorded);
    }
    let mut known = pass.known.with(&taken);
    pass.store.authorities.learn(described, &known);
    pass.store.authorities.refresh(&mut known);
    // A name of the operator's own may lead to the cluster, through a proxy with a CA of its own.
    let is_direct = is_left_out(pass, API_SERVER) || described.is_reached_directly(&known);
    if is_direct {
        for finding in described.differences(&known) {
            pass.report(finding);
        }
    }
    taken
}

fn go_without_dns(pass: &mut Pass, why: &str) {
    pass.store.record.stale_dns = pass.settings.get(CLUSTER_DNS).map(fingerprint_of);
    let cause = if pass.settings.has(CLUSTER_DNS) {
        format!("pods keep the previous cluster's DNS address, since {why}")
    } else {
        format!("pods get no cluster DNS, since {why}")
    };
    pass.report(Code::NoClusterDns.at(
        LOOKUP,
        cause,
        "give cluster.cidr, or allow eks:DescribeCluster",
    ));
}
