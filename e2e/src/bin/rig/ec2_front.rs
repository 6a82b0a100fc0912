//! EC2 for the suite: moto keeps the records, and an instance is the simulated host. This adds the
//! refusals that moto lacks, and sends every other service to the stand-ins.

use crate::programs::{command, daemon};
use hybrid_e2e::cloud::ssm::IMAGES;
use hybrid_e2e::http::{self, Request, Response};
use hybrid_e2e::sim::Machine;
use hybrid_e2e::tls::{self, Endpoint};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::{Arc, Mutex, MutexGuard};

pub const MOTO: &str = "127.0.0.1:5000";

pub type Parameters = BTreeMap<String, String>;

pub struct Front {
    pub endpoint: Endpoint,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
pub struct State {
    /// Each `RunInstances` that was carried out.
    pub launches: Vec<Parameters>,
    pub terminations_to_refuse: u32,
    /// Gets SIGINT while the next launch is in flight.
    pub to_interrupt: Option<Pid>,
    /// As in EC2, the first listing after a launch is out of date.
    stale_listing: bool,
}

impl Front {
    pub fn start(machine: &Arc<Machine>) -> Self {
        start_moto();
        let state = Arc::<Mutex<State>>::default();
        let (weak, seen) = (Arc::downgrade(machine), state.clone());
        let endpoint = Endpoint::listen("127.0.0.1:0", move |stream| {
            tls::exchange(stream, |request| {
                Some(answer(
                    &*weak.upgrade()?,
                    request,
                    &mut seen.lock().unwrap(),
                ))
            });
        });
        Self { endpoint, state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

pub fn start_moto() {
    daemon("moto", &mut command("moto_server -H 127.0.0.1 -p 5000"));
    hybrid_e2e::poll(|| TcpStream::connect(MOTO).ok()).expect("moto starts");
}

pub fn moto(form: &str) -> Response {
    let headers = [
        ("host", MOTO),
        ("content-type", "application/x-www-form-urlencoded"),
        (
            "authorization",
            "AWS4-HMAC-SHA256 Credential=fake/20260101/us-west-2/ec2/aws4_request, SignedHeaders=host, Signature=0",
        ),
        ("connection", "close"),
    ];
    let (status, body) = http::call(
        TcpStream::connect(MOTO).unwrap(),
        "POST",
        "/",
        &headers,
        form,
    )
    .unwrap();
    Response::text(status, body)
}

fn refuse(code: &str) -> Response {
    Response::text(
        400,
        format!(
            "<Response><Errors><Error><Code>{code}</Code><Message>{code}</Message></Error></Errors></Response>"
        ),
    )
}

fn answer(machine: &Machine, request: &Request, state: &mut State) -> Response {
    if !request.header("authorization").contains("/ec2/") {
        return machine.world().cloud.answer_as_aws(request);
    } else if machine.world().cloud.signer(request, "ec2").is_err() {
        return refuse("AuthFailure");
    }
    let parameters: Parameters = url::form_urlencoded::parse(&request.body)
        .into_owned()
        .collect();
    match parameters["Action"].as_str() {
        "RunInstances" => {
            if let Some(suite) = state.to_interrupt.take() {
                kill(suite, Signal::SIGINT).unwrap();
            }
            if let Err(code) = launch(machine, &parameters) {
                return refuse(code);
            }
            state.launches.push(parameters);
            state.stale_listing = true;
        }
        "DescribeInstances" if std::mem::take(&mut state.stale_listing) => {
            return Response::text(
                200,
                "<DescribeInstancesResponse><reservationSet/></DescribeInstancesResponse>",
            );
        }
        "TerminateInstances" if state.terminations_to_refuse > 0 => {
            state.terminations_to_refuse -= 1;
            return refuse("UnauthorizedOperation");
        }
        "RebootInstances" => machine.reboot(),
        "TerminateInstances" => machine.world().power_off(),
        "GetConsoleOutput" => {
            let output = hybrid_e2e::base64(machine.console());
            return Response::text(
                200,
                format!(
                    "<GetConsoleOutputResponse><output>{output}</output></GetConsoleOutputResponse>"
                ),
            );
        }
        _ => {}
    }
    moto(&String::from_utf8_lossy(&request.body))
}

fn launch(machine: &Machine, parameters: &Parameters) -> Result<(), &'static str> {
    let (architecture, _) = IMAGES
        .iter()
        .find(|(_, image)| parameters["ImageId"] == *image)
        .ok_or("InvalidAMIID.NotFound")?;
    let family = parameters["InstanceType"].split('.').next().unwrap();
    let sent = hybrid_e2e::unbase64(&parameters["UserData"]).ok_or("InvalidUserData.Malformed")?;
    if sent.len() > 16 << 10 || family.ends_with('g') != (*architecture == "arm64") {
        return Err("InvalidParameterValue");
    }

    // The rig's authenticator has no credential_process, so the OS has no sh either.
    machine.world().replace_disk("aws-k8s-1.34", "1.36.0");
    machine.boot(&hybrid_e2e::gunzip(&sent));
    Ok(())
}
