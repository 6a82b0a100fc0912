//! What AWS makes of the agent's calls, and how long it takes.

use super::{Event, World};
use crate::disk::rotation;
use crate::fake_host::{described, finding};
use crate::fake_node::is_about_the_node;
use crate::lives::intent::{CHAINED, PAIRS, UNTRUSTED};
use crate::lives::{MINUTE, SECOND};
use hybrid_core::aws_profile::{Issued, Keys};
use hybrid_core::bottlerocket::settings::NODE_NAME;
use hybrid_core::cluster::Described;
use hybrid_core::finding::Code;
use hybrid_core::http::CallError;
use hybrid_core::secret::Secret;
use hybrid_engine::calls::{Call, Response};

/// The agent's own, after which it gives a call up.
pub const DEADLINE: u64 = 10 * SECOND;

impl World {
    /// AWS refuses a signature from a clock that is five minutes off.
    pub fn aws_answers(&self) -> bool {
        self.now >= self.faults.network_down_until
            && self.faults.clock_error.unsigned_abs() < 5 * MINUTE
    }

    pub fn aws_takes(&self, pair: usize) -> bool {
        pair != UNTRUSTED
            && Some(pair) != self.faults.refused_pair
            && self.now >= self.faults.pairs_refused_until
    }

    /// Gives the session's serial number.
    pub fn open_session(&mut self, name: &str) -> usize {
        let serial = self.sessions.len() + 1;
        self.sessions
            .insert(format!("ID{serial}"), (name.into(), self.now + 60 * MINUTE));
        serial
    }

    pub fn start_call(&mut self, call: Call) {
        if is_about_the_node(&call) {
            return self.start_node_call(call);
        }
        let is_silent = self.now < self.faults.calls_silent_until;
        let delay = if is_silent {
            DEADLINE
        } else {
            self.rng.u64(1..=self.faults.call_delay)
        };
        self.after(delay, Event::Answer(call, is_silent));
    }

    pub fn answer(&mut self, call: &Call, is_silent: bool) -> Result<Response, CallError> {
        let result = match call {
            Call::ReadKubeletLog => Ok(Response::KubeletLog(Secret::new(format!(
                "E0101 0 1 a.go:1] bad {}\nkubelet.service: Main process exited",
                self.disk.text("/root/.aws/credentials").replace('\n', " ")
            )))),
            Call::Os(call) => self.answer_as_update_api(*call),
            Call::WatchNode(watch) => self.answer_as_cluster(call, &watch.access),
            Call::PatchNode(patch) => self.answer_as_cluster(call, &patch.access),
            Call::FetchOffer(access) | Call::ReadVitals(access) => {
                self.answer_as_cluster(call, access)
            }
            _ => self.respond(call, is_silent),
        };
        self.tell(result.as_ref().map(drop));
        if let Call::CreateSession(request) = call {
            let pair = pair_with(request.pair.key.pem().expose());
            let lacks_its_chain = request.pair.chain.is_empty() && pair == CHAINED;
            let is_for_a_past_name = ![self.live.text(NODE_NAME), self.rightful_name()]
                .contains(&request.session_name.as_deref());
            match &result {
                Ok(_) => {
                    self.refused_at.remove(&pair);
                    self.granted.insert(pair);
                }
                // Neither says anything of what the helper asks for.
                Err(CallError::Refused(_)) if lacks_its_chain || is_for_a_past_name => {}
                Err(CallError::Refused(_)) => drop(self.refused_at.entry(pair).or_insert(self.now)),
                Err(_) => {}
            }
        }
        result
    }

    fn respond(&mut self, call: &Call, is_silent: bool) -> Result<Response, CallError> {
        if is_silent || self.now < self.faults.network_down_until {
            return Err(CallError::Unreachable(finding(Code::Unreachable)));
        }
        let refusal = |code| Err(CallError::Refused(finding(code)));
        match call {
            Call::Rehearse(rehearsal) if super::updates::has_broken_mirror(&rehearsal.settings) => {
                refusal(Code::Unreachable)
            }
            Call::Reach(..) | Call::Rehearse(_) => Ok(Response::Reached),
            _ if self.now < self.faults.throttled_until => {
                Err(CallError::Busy(finding(Code::AwsBusy)))
            }
            _ if !self.aws_answers() => refusal(Code::ClockSkew),
            Call::DescribeCluster { .. } if self.now < self.faults.lookups_refused_until => {
                refusal(Code::AwsRefused)
            }
            Call::DescribeCluster { name, .. } => Ok(Response::Cluster(Described {
                authority: self.site.bundle(name),
                ..described(name)
            })),
            Call::CreateSession(request)
                if self.aws_takes(pair_with(request.pair.key.pem().expose())) =>
            {
                let serial = self.open_session(request.session_name.as_ref().unwrap());
                let [(_, file), _] = rotation("", serial, self.wall());
                Ok(Response::Session(Issued {
                    keys: Keys::read(&file).unwrap(),
                    retrieved_at: self.wall(),
                    expires_at: self.true_time(self.now + 60 * MINUTE),
                }))
            }
            _ => refusal(Code::AwsRefused),
        }
    }
}

pub fn pair_with(key: &str) -> usize {
    PAIRS.iter().position(|(_, known)| known == key).unwrap()
}
