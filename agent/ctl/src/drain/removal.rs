//! Asks the cluster to remove one pod.

use crate::cluster::rights::Scope::Everywhere;
use crate::cluster::rights::{self, Rule};
use crate::cluster::{failed, nodes};
use hybrid_core::text::strip_controls;
use hybrid_fleet::drain::{Pod, Removal};
use kube::Client;
use kube::api::PostParams;
use kube::core::Request;
use serde_json::json;

const TO_EVICT: Rule = Rule(Everywhere, "", "pods/eviction", &["create"]);
const TO_DELETE: Rule = Rule(Everywhere, "", "pods", &["delete"]);

/// The inner error is a refusal that may pass.
pub async fn remove(
    client: &Client,
    pod: &Pod,
    removal: Removal,
) -> anyhow::Result<Result<(), String>> {
    let pods = Request::new(format!("/api/v1/namespaces/{}/pods", pod.namespace));
    // A StatefulSet's next pod has the same name, on another node.
    let mut options = nodes::only_with_uid(&pod.uid);
    options.grace_period_seconds = (removal == Removal::Force).then_some(0);
    let request = if removal == Removal::Evict {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}, "deleteOptions": options});
        let body = eviction.to_string().into();
        pods.create_subresource("eviction", &pod.name, &PostParams::default(), body)?
    } else {
        pods.delete(&pod.name, &options)?
    };
    let failure = |error| failed(&format!("remove {pod}"))(error);
    match client.request_text(request).await {
        Ok(_) => Ok(Ok(())),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Ok(())),
        Err(kube::Error::Api(status)) if is_denial(client, removal, status.code).await => {
            Err(failure(kube::Error::Api(status)))
        }
        Err(kube::Error::Api(status)) => {
            // Only the cause names the budget.
            let mut causes = status.details.iter().flat_map(|details| &details.causes);
            let why = causes
                .next()
                .map_or(&status.message, |cause| &cause.message);
            Ok(Err(strip_controls(why)))
        }
        Err(error) => Ok(Err(failure(error).to_string())),
    }
}

/// A webhook, and a namespace that is being deleted, answer 403 too.
async fn is_denial(client: &Client, removal: Removal, code: u16) -> bool {
    let right = if removal == Removal::Evict {
        TO_EVICT
    } else {
        TO_DELETE
    };
    let lacks_a_right = async {
        let missing = rights::missing(client, &[right]).await;
        missing.is_ok_and(|missing| !missing.is_empty())
    };
    code == 401 || (code == 403 && lacks_a_right.await)
}
