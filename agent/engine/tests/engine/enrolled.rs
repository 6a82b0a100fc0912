//! A host that enrolls, with its Vault and its AWS, and the promises that hold after each of its passes.

use crate::disk::*;
use crate::fake_host::*;
use crate::fake_vault::FakeVault;
use crate::input::HEAD;
use hybrid_core::bottlerocket::settings::Settings;
use hybrid_core::finding::{Code, Findings};
use hybrid_core::http::CallError;
use hybrid_core::identity::helper::INTERMEDIATES;
use hybrid_core::pki::{self, Certificate, Pair};
use hybrid_core::protocol::status::State;
use hybrid_engine::action::Action;
use hybrid_engine::calls::{Call, Response};
use jiff::Timestamp;
use serde_json::{Value, json};
use std::cell::{RefCell, RefMut};
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

pub const HOUR: u64 = 3600;
pub const DAY: u64 = 24 * HOUR;

pub struct Outside {
    pub vault: FakeVault,
    /// What AWS answers in place of a session.
    pub aws_failure: Option<CallError>,
    /// It is for the certificates that were issued from this moment on.
    pub aws_fails_since: Timestamp,
    pub anchors: Vec<Certificate>,
    now: Timestamp,
    /// What was sent to AWS.
    requests: Vec<String>,
}

pub struct Enrolled {
    pub host: FakeHost,
    outside: Rc<RefCell<Outside>>,
    /// Commits since the first pass that was `configured`.
    pub later_commits: Option<Vec<Settings>>,
    /// A part of the PEM of each key that the node has stored.
    pub keys: BTreeSet<String>,
}

pub fn user_data(enroll: Value, native: Value) -> String {
    let role = crate::input::role("node-01");
    let mut options = json!({"agent": {"metrics_file": "/var/metrics"}});
    if !enroll.is_null() {
        options["agent"]["enroll"] = enroll;
    }
    format!("{HEAD}  hybrid: {{iamRolesAnywhere: {role}}}\n---\n{options}\n---\n{native}")
}

pub fn with_token(token: &str) -> String {
    user_data(
        json!({"url": "https://vault.example", "token": token}),
        json!({}),
    )
}

impl Outside {
    fn trusts(&self, pair: &Pair) -> bool {
        let signers = pair
            .chain
            .iter()
            .filter(|signer| pair.leaf.is_signed_by(signer));
        let is_anchored = |subject: &Certificate| {
            self.anchors
                .iter()
                .any(|anchor| subject.is_signed_by(anchor))
        };
        (pair.leaf.not_before..=pair.leaf.not_after).contains(&self.now)
            && [&pair.leaf].into_iter().chain(signers).any(is_anchored)
    }

    fn answer(&mut self, call: &Call, wall: Timestamp) -> Result<Response, CallError> {
        let request = match call {
            Call::AskCa(exchange) => return self.vault.answer(exchange, self.now),
            Call::CreateSession(request) => request,
            _ => return Ok(Response::Cluster(described("lab"))),
        };
        let sent = request
            .sign("https://aws.example", wall, Default::default())
            .unwrap()
            .request;
        self.requests
            .push(format!("{:?} {:?}", sent.headers.expose(), sent.body));
        match &self.aws_failure {
            Some(failure) if request.pair.leaf.not_before >= self.aws_fails_since => {
                Err(failure.clone())
            }
            _ if wall.duration_since(self.now).as_mins().abs() >= 5 => {
                Err(CallError::Refused(finding(Code::ClockSkew)))
            }
            _ if !self.trusts(&request.pair) => {
                Err(CallError::Refused(finding(Code::CertificateUntrusted)))
            }
            _ => Ok(session(wall, 3600)),
        }
    }
}

impl Enrolled {
    /// It has made no pass yet.
    pub fn new(user_data: &str) -> Self {
        let vault = FakeVault::new();
        let outside = Outside {
            anchors: vec![vault.anchor()],
            vault,
            aws_failure: None,
            aws_fails_since: Timestamp::MIN,
            now: START,
            requests: Vec::new(),
        };
        let (mut host, outside) = (FakeHost::new(user_data), Rc::new(RefCell::new(outside)));
        let shared = outside.clone();
        host.network = Box::new(move |call, wall| Some(shared.borrow_mut().answer(call, wall)));
        Self {
            host,
            outside,
            later_commits: None,
            keys: BTreeSet::new(),
        }
    }

    pub fn joined() -> Self {
        let mut node = Self::new(&with_token(crate::fake_vault::TOKEN));
        assert_eq!(node.settle().verdict(), "configured");
        node
    }

    pub fn outside(&self) -> RefMut<'_, Outside> {
        self.outside.borrow_mut()
    }

    pub fn now(&self) -> Timestamp {
        START + Duration::from_secs(self.host.second)
    }

    /// The pair with which the signing helper would get a session now.
    pub fn working_pair(&self) -> Option<Pair> {
        let disk = &self.host.disk;
        let (helper, [certificate, key]) = disk.helper()?;
        let mut pair = Pair::read(
            (certificate.as_bytes(), ""),
            (key.as_bytes(), ""),
            &mut Findings::default(),
        )?;
        pair.chain = match helper.value(INTERMEDIATES) {
            Some(path) => pki::certificates(disk.text(path).as_bytes(), "").ok()?,
            None => Vec::new(),
        };
        self.outside().now = self.now();
        self.outside().trusts(&pair).then_some(pair)
    }

    /// Makes passes until one does nothing.
    #[track_caller]
    pub fn settle(&mut self) -> Passed {
        self.outside().now = self.now();
        let mut worked = self.working_pair().is_some();
        for _ in 0..60 {
            let passed = self.host.pass();
            for action in &passed.actions {
                if let Action::Commit(changes) = action {
                    self.later_commits
                        .iter_mut()
                        .for_each(|all| all.push(changes.clone()));
                    self.host.second += 1;
                    self.host.render();
                }
            }
            if !passed.actions.is_empty() {
                let works = self.working_pair().is_some();
                assert!(works || !worked, "a working pair is lost: {passed:?}");
                worked = works;
            }
            self.note_keys(&passed);
            if passed.sleep.is_some() && passed.calls.is_empty() {
                if passed.health.state == State::Configured
                    && !passed.verdict().contains("write-failed")
                {
                    let is_clock_right = self.host.clock_error.is_zero();
                    assert!(
                        worked || !is_clock_right,
                        "it is configured with no working pair"
                    );
                    self.later_commits.get_or_insert_default();
                }
                return passed;
            }
        }
        panic!("it does not settle");
    }

    #[track_caller]
    pub fn after(&mut self, seconds: u64) -> Passed {
        self.host.second += seconds;
        self.settle()
    }

    /// Moves the clock to the moment at which the node says that it will renew.
    pub fn until_due(&mut self) {
        let due_at = self.settle().health.renewal.unwrap().due_at.unwrap();
        self.host.second = due_at.duration_since(START).as_secs() as u64;
    }

    fn note_keys(&mut self, passed: &Passed) {
        for action in &passed.all_actions {
            if let Action::Save(_, data) = action {
                let text = str::from_utf8(data.content.expose()).unwrap();
                // The secret of a P-256 key begins at this place in its PEM.
                self.keys.extend(
                    text.split("BEGIN PRIVATE KEY-----\\n")
                        .skip(1)
                        .map(|rest| rest[48..64].into()),
                );
            }
        }
    }

    /// Searches all that has left the agent, and every file but the two that are meant to hold keys.
    pub fn assert_nothing_leaks(&mut self, report: &Value) {
        let outside = self.outside();
        let files = self.host.disk.files.keys().filter(|path| {
            !path.ends_with("/enrollment.json")
                && !path.ends_with("/enrolled.pem")
                && !path.contains("/user-data")
        });
        let settings = self
            .host
            .live
            .iter()
            .map(|(key, value)| format!("{value} {}", self.host.live.decoded(key).expose()));
        let shown = [
            report.to_string(),
            self.host.console.join("\n"),
            format!("{:?}", self.host.status()),
        ]
        .concat();
        let all = String::from_iter(files.map(|path| self.host.disk.text(path)).chain(settings))
            + &shown
            + &outside.requests.concat()
            + &outside.vault.requests.concat();
        assert!(
            self.keys.len() >= 2
                && all.contains("CERTIFICATE REQUEST")
                && all.contains("x-amz-x509")
        );
        assert!(!all.contains("PRIVATE KEY") && !self.keys.iter().any(|key| all.contains(key)));
        assert!(!shown.contains("s3cr3t"), "{shown}");
    }
}
