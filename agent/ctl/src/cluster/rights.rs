//! Asks the cluster what the operator may do.

use super::{ASK_FOR_RIGHTS, failed};
use hybrid_core::protocol::offer::NAMESPACE;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview};
use kube::Client;

/// As in a Role: an API group, a resource and its verbs.
pub struct Rule(
    pub Scope,
    pub &'static str,
    pub &'static str,
    pub &'static [&'static str],
);

#[derive(PartialEq)]
pub enum Scope {
    Everywhere,
    OwnNamespace,
}

pub const TO_LOCK: Rule = Rule(
    Scope::OwnNamespace,
    "coordination.k8s.io",
    "leases",
    &["get", "create", "update"],
);

impl Rule {
    async fn allows(&self, client: &Client, verb: &str) -> anyhow::Result<bool> {
        let Self(scope, group, resource, _) = self;
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let attributes = ResourceAttributes {
            group: Some(group.to_string()),
            resource: Some(resource.into()),
            subresource: Some(subresource.into()),
            verb: Some(verb.into()),
            namespace: (*scope == Scope::OwnNamespace).then(|| NAMESPACE.into()),
            ..ResourceAttributes::default()
        };
        let mut review = SelfSubjectAccessReview::default();
        review.spec.resource_attributes = Some(attributes);
        let answer = super::post(client, &review)
            .await
            .map_err(failed("ask for your rights"))?;
        Ok(answer.status.is_some_and(|status| status.allowed))
    }
}

/// Each right that the operator lacks, in words.
pub async fn missing(client: &Client, rules: &[Rule]) -> anyhow::Result<Vec<String>> {
    let mut missing = Vec::new();
    for rule @ Rule(scope, _, resource, verbs) in rules {
        for verb in *verbs {
            if !rule.allows(client, verb).await? {
                missing.push(match scope {
                    Scope::Everywhere => format!("{verb} {resource}"),
                    Scope::OwnNamespace => format!("{verb} {resource} in {NAMESPACE}"),
                });
            }
        }
    }
    Ok(missing)
}

pub async fn require(client: &Client, rules: &[Rule]) -> anyhow::Result<()> {
    let missing = missing(client, rules).await?;
    anyhow::ensure!(
        missing.is_empty(),
        "nothing was changed, since you may not {}; {ASK_FOR_RIGHTS}",
        missing.join(", ")
    );
    Ok(())
}
