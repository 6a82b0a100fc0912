//! `enrollment.json`: a node's keys and certificates, and what became of its tokens. Add fields
//! with defaults, and change nothing else.

use hybrid_core::finding::{Code, Finding};
use hybrid_core::http::{CallError, Reply};
use hybrid_core::pki::{NewKey, Pair};
use hybrid_core::secret::{Secret, fingerprint};
use hybrid_core::vault::Vault;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const TOKENS_KEPT: usize = 100;
/// The two certificates of one renewal are no further apart than this.
const ONE_RENEWAL: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EnrollmentState {
    /// The last login pair with which Vault let the node in.
    pub login: Option<IssuedPair>,
    /// Its successor, until Vault has.
    pub new_login: Option<IssuedPair>,
    /// The one from before the settings of Vault changed, for a roll-back.
    earlier_login: Option<IssuedPair>,
    /// The last pair with which AWS granted a session.
    pub current: Option<IssuedPair>,
    /// Its successor, until AWS has.
    pub candidate: Option<IssuedPair>,
    /// The latest first.
    tokens: Vec<SentToken>,
    /// The last token on which Vault failed, perhaps after using it. It is sent again.
    #[serde(skip_serializing_if = "Option::is_none")]
    doubted: Option<Doubt>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct IssuedPair {
    #[serde(serialize_with = "to_pem", deserialize_with = "from_pem")]
    pub pair: Pair,
    pub obtained_at: Timestamp,
    /// The fingerprint of the settings of Vault by which it was obtained.
    pub source: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct SentToken {
    fingerprint: String,
    fate: Fate,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Doubt {
    fingerprint: String,
    cause: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    /// Stored before the token goes out, so that a kill cannot make it go out twice.
    Unanswered,
    Accepted,
    /// With the cause.
    Refused(String),
}

fn to_pem<S: Serializer>(pair: &Pair, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(pair.pem().expose())
}

fn from_pem<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Pair, D::Error> {
    let text = String::deserialize(deserializer)?;
    let file = (text.as_bytes(), "");
    Pair::parse(file, file).map_err(|_| de::Error::custom("no pair"))
}

impl IssuedPair {
    pub fn read(
        reply: &Reply,
        key: &NewKey,
        vault: &Vault,
        now: Timestamp,
    ) -> Result<Self, CallError> {
        Ok(Self {
            pair: vault.read_certificate(reply, key, now)?,
            obtained_at: Timestamp::from_second(now.as_second()).unwrap_or(now),
            source: vault.fingerprint(),
        })
    }

    /// A CA backdates its certificates, which would be much of a short life.
    fn start(&self) -> Timestamp {
        self.obtained_at.max(self.pair.leaf.not_before)
    }

    pub fn life(&self) -> SignedDuration {
        self.pair.leaf.not_after.duration_since(self.start()).abs()
    }

    /// From a third to a half of its life. The point comes from the serial, so that it is the same
    /// in each pass and differs across a fleet.
    pub fn renew_at(&self) -> Timestamp {
        let hash = u16::from_str_radix(&fingerprint(&self.pair.leaf.serial)[..4], 16).unwrap_or(0);
        let share = 1.0 / 3.0 + f64::from(hash) / f64::from(u16::MAX) / 6.0;
        let wait = SignedDuration::from_secs(self.life().mul_f64(share).as_secs());
        self.start().checked_add(wait).unwrap_or(Timestamp::MAX)
    }

    pub fn is_in_last_quarter(&self, now: Timestamp) -> bool {
        self.pair.leaf.not_after.duration_since(now) < self.life() / 4
    }

    pub fn is_for(&self, name: &str) -> bool {
        self.pair.leaf.is_for(name)
    }

    /// One that is not valid yet counts, since it is the clock that is then behind.
    pub fn serves(&self, name: &str, now: Timestamp) -> bool {
        self.is_for(name) && now <= self.pair.leaf.not_after
    }
}

impl EnrollmentState {
    pub fn login(&self, name: &str, now: Timestamp) -> Option<&IssuedPair> {
        self.login.as_ref().filter(|login| login.serves(name, now))
    }

    pub fn new_login(&self, name: &str, now: Timestamp) -> Option<&IssuedPair> {
        self.new_login
            .as_ref()
            .filter(|login| login.serves(name, now))
    }

    /// For when Vault has let the node in with it.
    pub fn promote_new_login(&mut self) {
        let old = std::mem::replace(&mut self.login, self.new_login.take());
        let source = self.login.as_ref().map(|login| &login.source);
        self.earlier_login = old
            .filter(|login| Some(&login.source) != source)
            .or(self.earlier_login.take());
    }

    /// Goes by the settings of Vault with this fingerprint, which may be earlier ones again.
    pub fn follow(&mut self, source: &str) {
        self.candidate.take_if(|issued| issued.source != source);
        let is_of_it =
            |held: &Option<IssuedPair>| held.as_ref().is_some_and(|issued| issued.source == source);
        if is_of_it(&self.earlier_login) && !is_of_it(&self.login) {
            std::mem::swap(&mut self.login, &mut self.earlier_login);
        }
    }

    pub fn current(&self, name: &str, now: Timestamp) -> Option<&IssuedPair> {
        self.current
            .as_ref()
            .filter(|issued| issued.serves(name, now))
    }

    pub fn candidate(&self, name: &str, now: Timestamp) -> Option<&IssuedPair> {
        self.candidate
            .as_ref()
            .filter(|issued| issued.serves(name, now))
    }

    /// It follows each new certificate, so that the time to recover in counts from the last renewal.
    pub fn is_login_due(&self, now: Timestamp) -> bool {
        let newest = self.candidate.as_ref().or(self.current.as_ref());
        self.login.as_ref().is_some_and(|login| {
            now >= login.renew_at()
                || newest.is_some_and(|issued| {
                    issued.obtained_at.duration_since(login.obtained_at) > ONE_RENEWAL
                })
        })
    }

    pub fn fate(&self, token: &Secret) -> Option<&Fate> {
        let wanted = fingerprint(token.expose());
        self.tokens
            .iter()
            .find(|tried| tried.fingerprint == wanted)
            .map(|tried| &tried.fate)
    }

    /// The fingerprint of the token that was sent last.
    pub fn last_token(&self) -> Option<&str> {
        Some(&self.tokens.first()?.fingerprint)
    }

    /// `None` says that it may be sent again.
    pub fn note(&mut self, token: &Secret, fate: Option<Fate>) {
        let fingerprint = fingerprint(token.expose());
        self.tokens.retain(|tried| tried.fingerprint != fingerprint);
        self.tokens
            .splice(..0, fate.map(|fate| SentToken { fingerprint, fate }));
        self.tokens.truncate(TOKENS_KEPT);
    }

    pub fn doubt(&mut self, token: &Secret, cause: String) {
        let fingerprint = fingerprint(token.expose());
        self.doubted = Some(Doubt { fingerprint, cause });
    }

    /// How Vault failed on an earlier try with this token, if it did.
    pub fn doubt_of(&self, token: &Secret) -> Option<&str> {
        let doubt = self.doubted.as_ref()?;
        (doubt.fingerprint == fingerprint(token.expose())).then_some(&doubt.cause)
    }

    /// For user-data that no longer enrolls. Until they end, its keys serve a return to the one that did.
    pub fn forget_expired(&mut self, now: Timestamp) {
        for held in [
            &mut self.login,
            &mut self.new_login,
            &mut self.earlier_login,
            &mut self.current,
            &mut self.candidate,
        ] {
            held.take_if(|issued| now > issued.pair.leaf.not_after);
        }
    }

    /// Why this token bought nothing, if it was sent and did not.
    pub fn spent(&self, token: Option<&Secret>) -> Option<Finding> {
        let cause = match self.fate(token?)? {
            Fate::Accepted => return None,
            Fate::Unanswered => {
                "the node sent it and has no answer, so it may be spent and is not sent again"
            }
            Fate::Refused(cause) => cause,
        };
        Some(Code::TokenSpent.at(TOKEN, cause, MINT))
    }

    /// Why a node with no unsent token cannot log in. `None` if it can.
    pub fn lockout(&self, name: &str, token: Option<&Secret>, now: Timestamp) -> Option<Finding> {
        if self
            .login(name, now)
            .or(self.new_login(name, now))
            .is_some()
            || token.is_some_and(|token| self.fate(token).is_none())
        {
            return None;
        }
        let cause = match self.login.as_ref().filter(|login| login.is_for(name)) {
            Some(login) => format!(
                "the node's login certificate ended at {}, and there is no new token",
                login.pair.leaf.not_after
            ),
            None => format!("the node has not enrolled as {name}, and there is no unused token"),
        };
        self.spent(token)
            .or(Some(Code::NoToken.at(TOKEN, cause, MINT)))
    }
}

const TOKEN: &str = "the enrollment token";
const MINT: &str = "mint a new token with `hybridctl pki token`, which `hybridctl apply` delivers if the node still reaches the cluster, and otherwise make the VM again";
