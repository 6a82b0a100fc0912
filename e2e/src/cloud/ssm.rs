//! Activations and managed instances.

use super::Cloud;
use super::aws::json_error;
use crate::http::Response;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

#[derive(Clone, Debug)]
pub struct Activation {
    pub id: String,
    pub code: String,
    pub limit: u64,
    pub registrations: u64,
    pub expires_at: Timestamp,
}

impl Activation {
    pub fn new(id: &str, code: &str) -> Self {
        Self {
            id: id.into(),
            code: code.into(),
            limit: 1000,
            registrations: 0,
            expires_at: Timestamp::now() + SignedDuration::from_hours(24),
        }
    }
}

/// As the real service may, it starts with an empty page, and fills none.
fn page(list_name: &str, all: Vec<Value>, body: &Value) -> Response {
    let (items, next) = match body["NextToken"].as_str().map(str::parse::<usize>) {
        None => (Vec::new(), 0),
        Some(Ok(start)) => (all.iter().skip(start).take(2).collect(), start + 2),
        Some(Err(_)) => return json_error(400, "InvalidNextToken", ""),
    };
    let mut answer = json!({list_name: items});
    if next < all.len() {
        answer["NextToken"] = next.to_string().into();
    }
    Response::json(200, answer)
}

impl Cloud {
    pub fn register_instance(&mut self, activation_id: &str, code: &str) -> Option<String> {
        let now = self.now();
        let activation = self
            .activations
            .iter_mut()
            .find(|a| a.id == activation_id && a.code == code)?;
        (self.reachable
            && activation.expires_at > now
            && activation.registrations < activation.limit)
            .then(|| {
                let id = format!("mi-0{:016x}", fastrand::u64(..));
                activation.registrations += 1;
                self.instances.insert(id.clone(), activation_id.into());
                id
            })
    }

    pub(super) fn answer_as_ssm(&mut self, call: &str, body: &Value) -> Response {
        match call {
            "DescribeInstanceInformation" => self.describe_instances(body),
            _ => json_error(400, "UnknownOperationException", ""),
        }
    }

    fn describe_instances(&self, body: &Value) -> Response {
        if body["MaxResults"]
            .as_u64()
            .is_some_and(|most| !(5..=50).contains(&most))
        {
            return json_error(400, "ValidationException", "MaxResults is out of range");
        }
        let mut found: Vec<(&String, &String)> = self.instances.iter().collect();
        for filter in body["Filters"].as_array().into_iter().flatten() {
            let lists = |value: &str| {
                filter["Values"]
                    .as_array()
                    .is_some_and(|all| all.contains(&value.into()))
            };
            match filter["Key"].as_str().unwrap_or_default() {
                "InstanceIds" => found.retain(|(id, _)| lists(id)),
                "ActivationIds" => found.retain(|(_, activation)| lists(activation)),
                _ => return json_error(400, "InvalidFilterKey", ""),
            }
        }
        let describe = |(id, activation)| json!({"InstanceId": id, "ActivationId": activation, "PingStatus": "Online", "IPAddress": "10.80.0.7", "ResourceType": "ManagedInstance", "LastPingDateTime": self.now().as_second()});
        page(
            "InstanceInformationList",
            found.into_iter().map(describe).collect(),
            body,
        )
    }
}
