//! SSM's view of the node. The SDK's client is too large to carry for this one call.

use super::Net;
use super::aws::signed;
use aws_sigv4::http_request::SigningSettings;
use hybrid_core::aws::Service;
use hybrid_core::aws_profile::Keys;
use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::Request;
use serde_json::{Value, json};
use tokio::time::timeout;

impl Net {
    /// `None` if SSM does not know the instance.
    pub async fn ping_status(
        &self,
        instance_id: &str,
        region: &str,
        keys: &Keys,
    ) -> Result<Option<String>, Finding> {
        let mut query = json!({"Filters": [{"Key": "InstanceIds", "Values": [instance_id]}]});
        // A page may be empty and still not be the last.
        let search = async {
            while let Some(page) = self.describe_instances(&query, region, keys).await? {
                let instances = page["InstanceInformationList"].as_array();
                if let Some(instance) = instances.ok_or_else(no_answer)?.first() {
                    let status = instance["PingStatus"].as_str().unwrap_or("unknown");
                    return Ok(Some(status.into()));
                }
                match page["NextToken"].as_str() {
                    None | Some("") => break,
                    Some(token) => query["NextToken"] = token.into(),
                }
            }
            Ok(None)
        };
        timeout(self.deadline, search)
            .await
            .map_err(|_| no_answer())?
    }

    async fn describe_instances(
        &self,
        query: &Value,
        region: &str,
        keys: &Keys,
    ) -> Result<Option<Value>, Finding> {
        let url = self.endpoint(Service::Ssm, region, None) + "/";
        let request = Request::post(url, "application/x-amz-json-1.1", query)
            .header("x-amz-target", "AmazonSSM.DescribeInstanceInformation");
        let settings = SigningSettings::default();
        let request = signed(
            Service::Ssm,
            region,
            keys,
            request,
            settings,
            jiff::Timestamp::now(),
        )?;
        let reply = self.send(&request).await?;
        if reply.error_code() == "InvalidInstanceId" {
            return Ok(None);
        }
        Ok(Some(reply.accepted(Service::Ssm)?.json()))
    }
}

fn no_answer() -> Finding {
    let cause = "it gave no readable answer in time";
    Code::Unreachable.at(Service::Ssm, cause, "run doctor again")
}
