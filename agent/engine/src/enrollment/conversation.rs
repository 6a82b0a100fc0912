//! One node's dealings with its CA: when to begin, what to send next, and what each answer leads to.

use super::state::{EnrollmentState, Fate, IssuedPair};
use hybrid_core::finding::Finding;
use hybrid_core::http::{CallError, Reply, Request};
use hybrid_core::pki::{NewKey, Pair};
use hybrid_core::secret::Secret;
use hybrid_core::spec::{Enroll, Spec};
use hybrid_core::vault::precedes_the_token;
use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use std::time::Duration;

/// More than any conversation needs. Certificates that are due as soon as they come would make one endless.
const MOST_ANSWERS: u32 = 12;

enum Question {
    Health,
    /// Buys a login certificate with user-data's token.
    Enroll(Secret, NewKey),
    LogIn(Box<Pair>, Login),
    /// Each with the token of a login.
    Sign(Secret, NewKey),
    SignLogin(Secret, NewKey),
}

#[derive(Clone, Copy, PartialEq)]
enum Login {
    Proved,
    /// An earlier conversation got it. If it is refused, the proved one has its turn.
    LeftOver,
    /// This conversation got it, so a refusal is the end.
    Fresh,
}

pub struct Enroller {
    pub asked: Enroll,
    /// The node's.
    pub name: String,
    /// The request that is under way, or is to go out next.
    step: Option<Question>,
    /// In this conversation.
    answers: u32,
    /// AWS refuses the candidate, so another may fare better.
    pub is_candidate_refused: bool,
    is_login_refused: bool,
}

impl Enroller {
    /// `None` unless this user-data enrolls.
    pub fn of(spec: &Spec) -> Option<Self> {
        Some(Self {
            asked: spec.options.enroll.clone()?,
            name: spec.role.as_ref()?.node_name.clone(),
            step: None,
            answers: 0,
            is_candidate_refused: false,
            is_login_refused: false,
        })
    }

    pub fn is_talking(&self) -> bool {
        self.step.is_some()
    }

    /// A wait that suits a life of days, cut to this share of a shorter one.
    pub fn at_most(&self, usual: Duration, parts: u32, held: &EnrollmentState) -> Duration {
        let newest = held.candidate.as_ref().or(held.current.as_ref());
        newest.map_or(usual, |issued| {
            usual
                .min(issued.life().unsigned_abs() / parts)
                .max(Duration::from_secs(1))
        })
    }

    /// Whether this came by the settings that user-data has now. If not, those are unproved.
    pub fn is_source_of(&self, held: &IssuedPair) -> bool {
        held.source == self.asked.vault.fingerprint()
    }

    /// When the node next needs a certificate. `None` if it has none to go on with.
    pub fn due_at(&self, held: &EnrollmentState, now: Timestamp) -> Option<Timestamp> {
        match held.candidate(&self.name, now) {
            Some(refused) if self.is_candidate_refused => {
                let pause =
                    SignedDuration::try_from(self.at_most(Duration::from_hours(6), 4, held))
                        .ok()?;
                refused.obtained_at.checked_add(pause).ok()
            }
            Some(candidate) => Some(candidate.renew_at()),
            None => held
                .current(&self.name, now)
                .filter(|issued| self.is_source_of(issued))
                .map(IssuedPair::renew_at),
        }
    }

    fn is_certificate_due(&self, held: &EnrollmentState, now: Timestamp) -> bool {
        self.due_at(held, now).is_none_or(|at| now >= at)
    }

    fn unsent_token(&self, held: &EnrollmentState) -> Option<&Secret> {
        self.asked
            .token
            .as_ref()
            .filter(|token| held.fate(token).is_none())
    }

    /// Whether there is anything to ask for, and anything to ask with.
    pub fn needs_request(&self, held: &EnrollmentState, now: Timestamp) -> bool {
        match held.login(&self.name, now) {
            Some(_) => self.is_certificate_due(held, now) || self.is_login_due(held, now),
            None => held.new_login(&self.name, now).is_some() || self.unsent_token(held).is_some(),
        }
    }

    fn is_login_due(&self, held: &EnrollmentState, now: Timestamp) -> bool {
        held.is_login_due(now)
            || held
                .login
                .as_ref()
                .is_some_and(|issued| !self.is_source_of(issued))
    }

    /// Whether the node cannot renew until it is given a token.
    pub fn needs_token(&self, held: &EnrollmentState, now: Timestamp) -> bool {
        self.is_login_refused || self.token_problem(held, now).is_some()
    }

    pub fn token_problem(&self, held: &EnrollmentState, now: Timestamp) -> Option<Finding> {
        let token = self.asked.token.as_ref();
        let problem = held
            .lockout(&self.name, token, now)
            .or_else(|| held.spent(token).filter(|_| self.is_login_refused));
        problem.filter(|_| !matches!(self.step, Some(Question::Enroll(..))))
    }

    pub fn begin(&mut self) {
        if self.step.is_none() {
            (self.step, self.answers) = (Some(Question::Health), 0);
        }
    }

    /// `is_stored` says that the note of the token is on disk. Until then a token could be sent twice.
    pub fn request(&self, is_stored: bool) -> Option<Request> {
        let vault = &self.asked.vault;
        match self.step.as_ref()? {
            Question::Health => Some(vault.health()),
            Question::Enroll(..) if !is_stored => None,
            Question::LogIn(login, _) => Some(vault.log_in(login)),
            Question::Sign(token, key) => {
                Some(vault.sign(&vault.sign_path, token, key, Value::Null))
            }
            Question::Enroll(token, key) | Question::SignLogin(token, key) => {
                Some(vault.sign(&vault.login_sign_path, token, key, Value::Null))
            }
        }
    }

    /// Gives the end of the conversation, if this is it.
    pub fn answered(
        &mut self,
        reply: Result<Reply, CallError>,
        held: &mut EnrollmentState,
        now: Timestamp,
    ) -> Option<Result<(), CallError>> {
        let step = self.step.take()?;
        self.answers += 1;
        match self.advance(step, reply, held, now) {
            Ok(next) => {
                self.step = next.filter(|step| {
                    self.answers < MOST_ANSWERS || matches!(step, Question::Enroll(..))
                })
            }
            Err(failure) => return Some(Err(failure)),
        }
        self.step.is_none().then_some(Ok(()))
    }

    fn advance(
        &mut self,
        step: Question,
        reply: Result<Reply, CallError>,
        held: &mut EnrollmentState,
        now: Timestamp,
    ) -> Result<Option<Question>, CallError> {
        let vault = &self.asked.vault;
        let obtained = |reply: &Reply, key| IssuedPair::read(reply, key, vault, now);
        let token = match &step {
            Question::Health => {
                vault.read_health(&reply?, now)?;
                let step = self
                    .log_in(Login::LeftOver, held, now)
                    .or_else(|| self.log_in(Login::Proved, held, now));
                return step.map_or_else(|| self.enroll(held), |step| Ok(Some(step)));
            }
            Question::Enroll(token, key) => {
                let login = reply.clone().and_then(|reply| obtained(&reply, key));
                note_answer(token, &reply, login.as_ref().err(), held);
                held.new_login = Some(login?);
                return Ok(self.log_in(Login::Fresh, held, now));
            }
            Question::LogIn(_, login) => {
                let what = if *login == Login::Proved {
                    "the node's login"
                } else {
                    "a login with the node's new login certificate"
                };
                let token = match vault.read_token(&reply?, what) {
                    Err(refusal @ CallError::Refused(_)) => {
                        return self
                            .after_refusal(*login, held, now)?
                            .map(Some)
                            .ok_or(refusal);
                    }
                    token => token?,
                };
                self.is_login_refused = false;
                if *login != Login::Proved {
                    held.promote_new_login();
                }
                if self.is_certificate_due(held, now) {
                    return Ok(Some(Question::Sign(token, self.new_key()?)));
                }
                token
            }
            Question::Sign(token, key) => {
                let mut candidate = obtained(&reply?, key)?;
                if let Some(current) = held.current(&self.name, now) {
                    candidate.pair.keep_chain_of(&current.pair);
                }
                (held.candidate, self.is_candidate_refused) = (Some(candidate), false);
                token.clone()
            }
            Question::SignLogin(_, key) => {
                held.new_login = Some(obtained(&reply?, key)?);
                return Ok(self.log_in(Login::Fresh, held, now));
            }
        };
        self.is_login_due(held, now)
            .then(|| Ok(Question::SignLogin(token, self.new_key()?)))
            .transpose()
    }

    fn new_key(&self) -> Result<NewKey, CallError> {
        NewKey::new(&self.name).map_err(CallError::Garbled)
    }

    fn log_in(&self, login: Login, held: &EnrollmentState, now: Timestamp) -> Option<Question> {
        let pair = match login {
            Login::Proved => held.login(&self.name, now),
            Login::LeftOver | Login::Fresh => held.new_login(&self.name, now),
        };
        Some(Question::LogIn(pair?.pair.clone().into(), login))
    }

    /// The next way in, if there is one.
    fn after_refusal(
        &mut self,
        login: Login,
        held: &mut EnrollmentState,
        now: Timestamp,
    ) -> Result<Option<Question>, CallError> {
        match (login, self.log_in(Login::Proved, held, now)) {
            (Login::LeftOver, Some(proved)) => Ok(Some(proved)),
            (Login::Fresh, Some(_)) => Ok(None),
            (Login::Proved, _) | (_, None) => {
                self.is_login_refused = true;
                self.enroll(held)
            }
        }
    }

    fn enroll(&self, held: &mut EnrollmentState) -> Result<Option<Question>, CallError> {
        let Some(token) = self.unsent_token(held) else {
            return Ok(None);
        };
        let step = Question::Enroll(token.clone(), self.new_key()?);
        held.note(token, Some(Fate::Unanswered));
        Ok(Some(step))
    }
}

/// Stores what became of a token that was sent.
fn note_answer(
    token: &Secret,
    reply: &Result<Reply, CallError>,
    failure: Option<&CallError>,
    held: &mut EnrollmentState,
) {
    let fate = match (reply, failure) {
        (Err(CallError::Unreachable(_)), _) => None,
        (Err(_), _) => Some(Fate::Unanswered),
        (Ok(_), None) => Some(Fate::Accepted),
        (Ok(reply), _) if precedes_the_token(reply) => None,
        // A leader that has lost its quorum fails as it counts the use, with the same words as for a later fault.
        (Ok(_), Some(CallError::Busy(failure))) => {
            held.doubt(token, failure.cause.clone());
            None
        }
        (Ok(reply), Some(failure)) => {
            let why = match (reply.status, held.doubt_of(token)) {
                (403, Some(earlier)) => format!("An earlier try may have used it up, when {earlier}"),
                (403, None) => "This node has not used it, so it has expired, or may not sign there, or someone else has used it and may hold this node's name".into(),
                _ => "That has used it up".into(),
            };
            let Finding { place, cause, .. } = failure.finding();
            Some(Fate::Refused(format!("{place}: {cause}. {why}")))
        }
    };
    held.note(token, fate);
}
