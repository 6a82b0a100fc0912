//! What a reply says of the service that was asked.

use hybrid_core::finding::Code;
use hybrid_core::http::{CallError, Reply};
use jiff::{SignedDuration, Timestamp};

/// Whether SSM, asked with no credentials, is there and would serve the control container.
pub fn ssm_answers(address: &str, reply: &Reply) -> Result<(), CallError> {
    let is_up = matches!(reply.status, 200..300 | 400..500) && !reply.is_busy();
    answers(is_up && !is_web_page(reply), address, reply)
}

/// Whether a registry's `/v2/` says that it would serve an image, at once or after a login.
pub fn registry_answers(address: &str, reply: &Reply) -> Result<(), CallError> {
    let is_up = reply.status == 401 || (reply.status == 200 && !is_web_page(reply));
    answers(is_up, address, reply)
}

/// Whether the answer is a service's own, whatever it says, and not the page of a proxy on the way.
pub fn is_from_service(reply: &Reply) -> bool {
    !is_web_page(reply) && !matches!(reply.status, 407 | 502..=504)
}

/// The cluster's own time, if it may have refused a token only because the node's clock is wrong.
/// A token with that date lets the node say so, though kubelet stays locked out.
pub fn time_to_sign_with(
    status: u16,
    date: Option<Timestamp>,
    now: Timestamp,
) -> Option<Timestamp> {
    date.filter(|date| {
        status == 401 && date.duration_since(now).abs() > SignedDuration::from_mins(2)
    })
}

/// For an answer from the cluster that is not the one asked for.
pub fn cluster_failure(status: u16) -> CallError {
    let finding =
        |remedy| Code::ReportFailed.at("the cluster", format!("it answers {status}"), remedy);
    match status {
        401 | 403 => CallError::Refused(finding(
            "check the access entry of the node's role, and any admission webhook for Nodes",
        )),
        429 | 500.. => CallError::Busy(finding("the agent tries again")),
        _ => CallError::Garbled(finding(
            "check any proxy on the way, and any admission webhook for Nodes",
        )),
    }
}

fn is_web_page(reply: &Reply) -> bool {
    let body = reply.body.expose().to_lowercase();
    body.contains("<html") || body.contains("<!doctype html")
}

fn answers(is_up: bool, address: &str, reply: &Reply) -> Result<(), CallError> {
    if is_up {
        return Ok(());
    }
    let page = if is_web_page(reply) {
        " with a web page"
    } else {
        ""
    };
    let cause = format!(
        "it answers {}{page}, so the agent does not restart the control container yet",
        reply.status
    );
    let remedy = "wait until it is back, and check any proxy on the way";
    Err(CallError::Unreachable(
        Code::Unreachable.at(address, cause, remedy),
    ))
}
