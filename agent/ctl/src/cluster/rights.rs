//! Asks the cluster what the operator may do.

use super::{ASK_FOR_RIGHTS, failed};
use hybrid_core::protocol::offer::NAMESPACE;
use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::{Value, json};

/// As in a Role.
pub struct Rule {
    pub group: &'static str,
    pub resource: &'static str,
    pub verbs: &'static [&'static str],
    /// Otherwise it must hold in every namespace.
    pub is_in_own_namespace: bool,
}

impl Rule {
    pub const fn everywhere(
        group: &'static str,
        resource: &'static str,
        verbs: &'static [&'static str],
    ) -> Self {
        Self {
            group,
            resource,
            verbs,
            is_in_own_namespace: false,
        }
    }

    pub const fn in_own_namespace(
        group: &'static str,
        resource: &'static str,
        verbs: &'static [&'static str],
    ) -> Self {
        Self {
            is_in_own_namespace: true,
            ..Self::everywhere(group, resource, verbs)
        }
    }

    async fn allows(&self, client: &Client, verb: &str) -> anyhow::Result<bool> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((self.resource, ""));
        let review = json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": {
                "group": self.group,
                "resource": resource,
                "subresource": subresource,
                "verb": verb,
                "namespace": self.is_in_own_namespace.then_some(NAMESPACE),
            }},
        });
        let request = Request::new("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews")
            .create(&PostParams::default(), review.to_string().into())?;
        let answer: Value = client
            .request(request)
            .await
            .map_err(failed("ask for your rights"))?;
        Ok(answer["status"]["allowed"] == true)
    }
}

/// Each right that the operator lacks, in words.
pub async fn missing(client: &Client, rules: &[Rule]) -> anyhow::Result<Vec<String>> {
    let mut missing = Vec::new();
    for rule in rules {
        let place = match rule.is_in_own_namespace {
            true => format!(" in {NAMESPACE}"),
            false => String::new(),
        };
        for verb in rule.verbs {
            if !rule.allows(client, verb).await? {
                missing.push(format!("{verb} {}{place}", rule.resource));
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
