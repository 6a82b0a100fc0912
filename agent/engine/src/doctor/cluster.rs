//! Whether the cluster accepts the node, and has its Node as it should be.

use super::checks::{Check, Checks, Judged, Premise, answered, fail, pass, skip, warn};
use super::{Asked, Evidence, START_THE_AGENT, Survey, traffic};
use hybrid_core::bottlerocket::kubelet;
use hybrid_core::bottlerocket::settings::{self, comparable, items};
use hybrid_core::bottlerocket::variant::{Build, MOST_SKEW};
use hybrid_core::http::Reply;
use hybrid_core::identity;

use crate::last_words;
use hybrid_core::protocol::status::State;

use serde_json::Value;

const KUBELET_LOG: &str = "read `journalctl -u kubelet` from the admin container";

pub fn check(settings: &Premise, way: &Premise, known_to_aws: &Premise, checks: &mut Checks) {
    checks.run("kubelet", &[known_to_aws], kubelet_runs);
    let finished = checks.run("agent", &[known_to_aws], agent);
    let accepted = checks.run("cluster-authentication", &[&finished, way], authentication);
    let exists = checks.run("node", &[&accepted], node);
    checks.run("node-ready", &[&exists], readiness);
    checks.run("provider-id", &[&exists], provider_id);
    checks.run("labels", &[&exists], labels);
    checks.run("taints", &[&exists], taints);
    let address = checks.run("node-ip", &[settings], traffic::node_ip);
    checks.run("mtu", &[&address], traffic::mtu);
    checks.run("vpc-routes", &[&accepted], traffic::vpc_routes);
    checks.run(
        "serving-certificate",
        &[&exists, &address],
        traffic::serving_certificate,
    );
    checks.run("version-skew", &[&accepted], version_skew);
}

fn body(asked: &Asked<Reply>) -> Result<Value, Check> {
    match answered(asked)? {
        reply if reply.status < 300 => Ok(reply.json()),
        reply => Err(warn(
            format!("the cluster answered {}", reply.status),
            "run doctor again",
        )),
    }
}

fn kubelet_runs(survey: &Survey, evidence: &Evidence) -> Judged {
    let running = survey.host.kubelets();
    let has_started = running.iter().any(|kubelet| {
        kubelet.started_at.is_none_or(|at| {
            survey.now.duration_since(at).as_secs_f64() >= last_words::STARTED.as_secs_f64()
        })
    });
    let remedy = last_words::REMEDY;
    Ok(
        match last_words::find(evidence.kubelet_log.expose(), &survey.known, &survey.spec) {
            _ if !survey.host.lists_processes() => skip("the host's processes cannot be seen"),
            Some(words) if !has_started => fail(
                format!("it exits, and its last words were: {words}"),
                remedy,
            ),
            None if running.is_empty() => fail("it does not run", remedy),
            _ => pass("it runs"),
        },
    )
}

fn agent(_: &Survey, evidence: &Evidence) -> Judged {
    let stopped = || warn("it is not running, so nothing is renewed", START_THE_AGENT);
    let status = evidence.agent.as_ref().ok_or_else(stopped)?;
    Ok(match status.state {
        State::Configured => pass("it is running, and the node is configured"),
        state => fail(format!("it is {state}"), status.reason.replace('\n', "; ")),
    })
}

fn authentication(survey: &Survey, evidence: &Evidence) -> Judged {
    let remedy = "create an access entry of type HYBRID_LINUX for the node's role, \
                  and check settings.kubernetes.cluster-name";
    if answered(&evidence.self_review)?.status == 401 {
        return Err(fail("the cluster does not accept the node's role", remedy));
    }
    let user = &body(&evidence.self_review)?["status"]["userInfo"];
    let (found, expected) = (&user["username"], format!("system:node:{}", survey.name()));
    if *found == *expected && items(&user["groups"]).any(|group| group == "system:nodes") {
        return Ok(pass(expected));
    }
    let detail =
        format!("the cluster knows the node as {found}, not as {expected} in system:nodes");
    Err(fail(detail, remedy))
}

fn node(survey: &Survey, evidence: &Evidence) -> Judged {
    let name = survey.name();
    if answered(&evidence.node)?.status == 404 {
        let remedy =
            format!("reboot, since kubelet registers only when it starts; then {KUBELET_LOG}");
        return Err(fail(format!("there is no Node {name}"), remedy));
    }
    body(&evidence.node).map(|_| pass(format!("Node {name} exists")))
}

fn readiness(_: &Survey, evidence: &Evidence) -> Judged {
    let node = body(&evidence.node)?;
    let ready = items(&node["status"]["conditions"]).find(|condition| condition["type"] == "Ready");
    Ok(match ready.unwrap_or(&Value::Null) {
        ready if ready["status"] == "True" => pass("the Node is Ready"),
        // The control plane sets this when kubelet's reports stop.
        ready if ready["status"] == "Unknown" => fail(
            "kubelet has stopped posting the Node's status",
            format!("check that kubelet runs and can reach the cluster: {KUBELET_LOG}"),
        ),
        ready => fail(
            format!("the Node is not Ready: {}", ready["message"]),
            format!("install a CNI such as Cilium; if one runs, {KUBELET_LOG}"),
        ),
    })
}

fn provider_id(survey: &Survey, evidence: &Evidence) -> Judged {
    let (name, region) = (survey.name(), survey.region.as_deref());
    let found = &body(&evidence.node)?["spec"]["providerID"];
    let wanted = identity::named(&survey.spec, &survey.known, name, region);
    let wanted = wanted
        .as_ref()?
        .text(settings::PROVIDER_ID)
        .unwrap_or_default();
    let wanted = &kubelet::escaped(wanted);
    let recreate = format!("drain the node, run `kubectl delete node {name}`, and reboot it");
    Ok(
        match identity::usual_provider_id(&survey.known, name, region) {
            _ if found != wanted.as_str() => fail(
                format!(
                    "the Node has the provider ID {found}, not {wanted}, and keeps it for good"
                ),
                recreate,
            ),
            Ok(usual) if usual != *wanted => warn(
                format!("the Node has {found}, and EKS expects {usual}"),
                format!("set that in settings.kubernetes.provider-id, then {recreate}"),
            ),
            _ => pass(wanted),
        },
    )
}

fn labels(survey: &Survey, evidence: &Evidence) -> Judged {
    let found = &body(&evidence.node)?["metadata"]["labels"];
    // The Node keeps the OS version that it registered with, and only the label's presence counts.
    let has = |key: &str, value: &Value| {
        &found[key] == value || (key.starts_with("os.bottlerocket.aws/") && found[key].is_string())
    };
    let wanted = survey.known.table(settings::LABELS);
    let lacking: Vec<String> = wanted
        .filter(|(key, value)| !has(key, value))
        .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()))
        .collect();
    if lacking.is_empty() {
        return Ok(pass("the Node has every label"));
    }
    let detail = format!("the Node lacks {}", lacking.join(", "));
    let (name, list) = (survey.name(), lacking.join(" "));
    let remedy = format!("run `kubectl label --overwrite node {name} {list}`");
    let matters_to_eks = |label: &String| label.starts_with("eks.amazonaws.com/");
    Ok(if lacking.iter().any(matters_to_eks) {
        fail(detail, remedy)
    } else {
        warn(detail, remedy)
    })
}

/// Kubelet sets taints only when it registers, so one that came later is not on the Node.
fn taints(survey: &Survey, evidence: &Evidence) -> Judged {
    let node = body(&evidence.node)?;
    let found = Vec::from_iter(items(&node["spec"]["taints"]).map(spelt_taint));
    let wanted = survey
        .known
        .table(settings::TAINTS)
        .flat_map(|(key, values)| {
            comparable(values)
                .into_iter()
                .map(move |value| format!("{key}={value}"))
        });
    let lacking = Vec::from_iter(wanted.filter(|taint| !found.contains(taint)));
    if lacking.is_empty() {
        return Ok(pass("the Node has every taint"));
    }
    Err(warn(
        format!("the Node lacks the taint {}", lacking.join(", ")),
        format!(
            "unless it was taken off on purpose, run `kubectl taint --overwrite node {} {}`",
            survey.name(),
            lacking.join(" ")
        ),
    ))
}

fn version_skew(survey: &Survey, evidence: &Evidence) -> Judged {
    let minor = |text: &str| {
        let digits = text.split(|c: char| !c.is_ascii_digit()).next()?;
        digits.parse::<u32>().ok()
    };
    let version = body(&evidence.server_version)?;
    let server = version["minor"].as_str().and_then(minor);
    let variant = Build::of(survey.os.as_ref()?).variant;
    let (Some(server), Some(kubelet)) = (server, variant.map(|known| known.kubernetes_minor))
    else {
        return Err(skip("a version is not known"));
    };
    let detail = format!("kubelet is 1.{kubelet}, and the cluster 1.{server}");
    Ok(match server.checked_sub(kubelet) {
        Some(0..=MOST_SKEW) => pass(detail),
        _ => warn(
            detail,
            format!("move to a k8s-1.{server} variant of Bottlerocket"),
        ),
    })
}

/// A Node's taint as `key=value:Effect`.
fn spelt_taint(taint: &serde_json::Value) -> String {
    let [key, value, effect] =
        ["key", "value", "effect"].map(|name| taint[name].as_str().unwrap_or_default());
    format!("{key}={value}:{effect}")
}
