//! AWS's endpoints, all at one address.

use super::Cloud;
use crate::base64;
use crate::http::{Request, Response};
use serde_json::json;

pub fn json_error(status: u16, kind: &str, message: &str) -> Response {
    Response::json(status, json!({"__type": kind, "Message": message}))
}

impl Cloud {
    pub fn answer_as_aws(&mut self, request: &Request) -> Response {
        let asks_identity = |text: &str| text.contains("Action=GetCallerIdentity");
        let (service, call) = match request.header("x-amz-target").strip_prefix("AmazonSSM.") {
            Some(call) => ("ssm", call),
            None if request.path() == "/sessions" => ("rolesanywhere", "CreateSession"),
            None if request.path().starts_with("/clusters/") => ("eks", "DescribeCluster"),
            None if asks_identity(&request.target)
                || asks_identity(&String::from_utf8_lossy(&request.body)) =>
            {
                ("sts", "GetCallerIdentity")
            }
            None => ("", "Unknown"),
        };
        self.calls.push(call.into());
        let scripted = self.scripted.iter().position(|(name, _)| *name == call);
        let response = match (scripted.and_then(|at| self.scripted.remove(at)), service) {
            (Some((_, response)), _) => response,
            (_, "") => Response::text(404, "<UnknownOperationException/>"),
            (_, "ssm") if request.header("content-type") != "application/x-amz-json-1.1" => {
                Response::text(404, "<UnknownOperationException/>")
            }
            (_, "rolesanywhere") => self.create_session(request),
            (_, "sts") => self.caller_identity(request),
            _ => self.signed_call(service, call, request),
        };
        response.with(
            "date",
            self.now().strftime("%a, %d %b %Y %H:%M:%S GMT").to_string(),
        )
    }

    fn signed_call(&mut self, service: &str, call: &str, request: &Request) -> Response {
        let status = if service == "ssm" { 400 } else { 403 };
        let nodes_may = ["DescribeCluster", "DescribeInstanceInformation"].contains(&call)
            && !self.denied.contains(call);
        match self.signer(request, service) {
            Err((kind, message)) => json_error(status, kind, &message),
            Ok(Some(_)) if !nodes_may => json_error(
                status,
                "AccessDeniedException",
                &format!("User is not authorized to perform: {service}:{call}"),
            ),
            Ok(_) if service == "ssm" => self.answer_as_ssm(
                call,
                &serde_json::from_slice(&request.body).unwrap_or_default(),
            ),
            Ok(_) if request.path() == "/clusters/lab" => Response::json(200, self.description()),
            Ok(_) => json_error(404, "ResourceNotFoundException", "No cluster found"),
        }
    }

    pub fn description(&self) -> serde_json::Value {
        json!({"cluster": {
            "name": "lab",
            "arn": "arn:aws:eks:us-west-2:111122223333:cluster/lab",
            "status": "ACTIVE",
            "version": "1.34",
            "endpoint": self.cluster_url,
            "certificateAuthority": {"data": base64(&self.cluster_certificate)},
            "kubernetesNetworkConfig": {"serviceIpv4Cidr": "172.16.0.0/16", "ipFamily": "ipv4"},
            "remoteNetworkConfig": {"remoteNodeNetworks": [{"cidrs": ["127.0.0.0/8", "10.80.0.0/16"]}]},
        }})
    }

    fn caller_identity(&self, request: &Request) -> Response {
        let name = match self.signer(request, "sts") {
            Ok(session) => session.map_or("operator", |session| &session.name),
            Err((kind, message)) => {
                let code = kind.trim_end_matches("Exception");
                return Response::text(
                    403,
                    format!(
                        "<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
                    ),
                );
            }
        };
        let (arn, id) = (
            format!(
                "arn:aws:sts::111122223333:assumed-role/{}/{name}",
                self.role
            ),
            format!("AROAEXAMPLE:{name}"),
        );
        if request.header("accept") == "application/json" {
            let result = json!({"Account": "111122223333", "Arn": arn, "UserId": id});
            return Response::json(
                200,
                json!({"GetCallerIdentityResponse": {"GetCallerIdentityResult": result}}),
            );
        }
        let result = format!(
            "<GetCallerIdentityResult><Arn>{arn}</Arn><UserId>{id}</UserId></GetCallerIdentityResult>"
        );
        Response::text(
            200,
            format!("<GetCallerIdentityResponse>{result}</GetCallerIdentityResponse>"),
        )
    }
}
