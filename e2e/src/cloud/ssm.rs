//! Activations and managed instances.

use super::aws::json_error;
use super::{Cloud, SECRET_MARKER};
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
    /// The `CreateActivation` request.
    pub request: Value,
}

impl Activation {
    pub fn new(id: &str, code: &str) -> Self {
        Self {
            id: id.into(),
            code: code.into(),
            limit: 1000,
            registrations: 0,
            request: json!({"IamRole": "HybridNode"}),
            expires_at: Timestamp::now() + SignedDuration::from_hours(24),
        }
    }

    fn describe(&self, now: Timestamp) -> Value {
        json!({
            "ActivationId": self.id,
            "IamRole": self.request["IamRole"],
            "Description": self.request["Description"],
            "RegistrationLimit": self.limit,
            "RegistrationsCount": self.registrations,
            "ExpirationDate": self.expires_at.as_second(),
            "Expired": self.expires_at <= now,
        })
    }
}

/// Bottlerocket's AMI for each architecture.
pub const IMAGES: [(&str, &str); 2] = [
    ("x86_64", "ami-0000000000000b001"),
    ("arm64", "ami-0000000000000b002"),
];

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
            "CreateActivation" => self.create_activation(body),
            "DescribeActivations" => page(
                "ActivationList",
                self.activations
                    .iter()
                    .map(|a| a.describe(self.now()))
                    .collect(),
                body,
            ),
            "DeleteActivation" => match self
                .activations
                .iter()
                .position(|a| body["ActivationId"] == a.id)
            {
                Some(at) => {
                    self.activations.remove(at);
                    Response::json(200, json!({}))
                }
                None => json_error(400, "InvalidActivation", ""),
            },
            "DeregisterManagedInstance" => match self
                .instances
                .remove(body["InstanceId"].as_str().unwrap_or_default())
            {
                Some(_) => Response::json(200, json!({})),
                None => json_error(400, "InvalidInstanceId", ""),
            },
            "GetParameter" => match IMAGES.iter().find(|(arch, _)| {
                body["Name"]
                    == format!("/aws/service/bottlerocket/aws-k8s-1.34/{arch}/latest/image_id")
            }) {
                Some((_, image)) => Response::json(200, json!({"Parameter": {"Value": image}})),
                None => json_error(400, "ParameterNotFound", ""),
            },
            _ => json_error(400, "UnknownOperationException", ""),
        }
    }

    fn create_activation(&mut self, body: &Value) -> Response {
        let id = format!("0a1b2c3d-1111-4222-8333-{:012x}", fastrand::u64(..1 << 48));
        let mut activation = Activation::new(
            &id,
            &format!("{SECRET_MARKER}/{:07}", fastrand::u32(..10_000_000)),
        );
        activation.limit = body["RegistrationLimit"].as_u64().unwrap_or(1);
        activation.request = body.clone();
        if let Some(seconds) = body["ExpirationDate"].as_f64() {
            activation.expires_at = Timestamp::from_second(seconds as i64).unwrap();
        }
        if body["IamRole"] != self.role {
            return json_error(400, "ValidationException", "Not existing role");
        } else if !(1..=1000).contains(&activation.limit)
            || activation.expires_at > self.now() + SignedDuration::from_hours(30 * 24)
        {
            return json_error(
                400,
                "ValidationException",
                "The limit or the expiry is out of range",
            );
        }
        let answer = json!({"ActivationId": id, "ActivationCode": activation.code});
        self.activations.push(activation);
        Response::json(200, answer)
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
        let describe = |(id, activation)| {
            json!({
                "InstanceId": id,
                "ActivationId": activation,
                "PingStatus": "Online",
                "IPAddress": "10.80.0.7",
                "ResourceType": "ManagedInstance",
                "LastPingDateTime": self.now().as_second(),
            })
        };
        page(
            "InstanceInformationList",
            found.into_iter().map(describe).collect(),
            body,
        )
    }
}
