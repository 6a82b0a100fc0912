//! Offers, the guard that tries them, and the promise that each ends in the old state or the new.

use super::banks::{BOOT_SETTING, LOCK};
use super::{Event, World};
use crate::disk::{CONTAINER, OWN};
use crate::fake_host::finding;
use crate::lives::intent::{FATAL_MAX_PODS, Intent, UNTRUSTED};
use crate::lives::{MINUTE, SECOND};
use hybrid_core::bottlerocket::settings::*;
use hybrid_core::finding::Code;
use hybrid_core::protocol::item::Item;
use hybrid_core::protocol::offer::{self, BootStep, Terms, Update};
use hybrid_core::secret::fingerprint;
use hybrid_core::text::to_base64;
use hybrid_engine::action::Action;
use hybrid_engine::calls::Call;
use hybrid_engine::program::{Next, Program};
use hybrid_engine::timing::Now;
use hybrid_engine::update::guard::Guard;
use serde_json::{Value, json};
use std::time::Duration;

pub const GUARD: &str = "hybrid-setup-update-guard";
pub const SOURCE: &str = "host-containers.hybrid-setup.source";
pub const USER_DATA: &str = "host-containers.hybrid-setup.user-data";
pub const MISSING_IMAGE: &str = "registry.example/agent:missing";
pub const CRASHING_IMAGE: &str = "registry.example/agent:crashes";
pub const BROKEN_MIRROR: &str = "https://broken.example";
pub const MIRRORS: &str = "container-registry.mirrors";
/// What an update may set, and no agent sets by itself.
const GUARDED: [&str; 6] = [
    SOURCE,
    USER_DATA,
    "motd",
    "kernel.lockdown",
    MIRRORS,
    BOOT_SETTING,
];

/// In place of a value in an offer's settings, it has the key pruned.
pub const PRUNED: &str = "pruned";
/// The OS has no other default here.
pub const DEFAULTS: &str = "[settings.kernel]\nlockdown = \"integrity\"\n";

#[derive(Default)]
pub struct Updates {
    /// With the time of its start.
    pub guard: Option<(Guard, u64)>,
    /// The bytes in the offer's Secret.
    pub secret: Option<Vec<u8>>,
    /// By their hashes: the guarded settings that each asks for, and its user-data.
    offers: Vec<(String, Settings, Intent)>,
    /// The guarded settings when the open trial began, unless the operator has changed one by hand since.
    pub before: Option<Settings>,
    /// The user-data that the agent ran on then, which is not the setting's if that was broken.
    in_force: String,
    /// The old values of what the guard has committed and not synced.
    unsynced: Vec<(String, Option<Value>)>,
    /// How many trials have passed, and how many were rolled back.
    pub results: [usize; 2],
}

pub fn mirror(endpoint: &str) -> Value {
    json!([{"registry": "docker.io", "endpoint": [endpoint]}])
}

pub fn has_broken_mirror(settings: &Settings) -> bool {
    settings.get(MIRRORS) == Some(&mirror(BROKEN_MIRROR))
}

fn guarded(settings: &Settings) -> Settings {
    let mut part = settings.clone();
    part.retain(|key| GUARDED.contains(&key));
    part
}

impl World {
    pub fn journal(&self) -> Value {
        self.disk
            .text(&format!("{OWN}/update-journal.json"))
            .parse()
            .unwrap_or_default()
    }

    pub fn offer_update(&mut self) {
        let mut intent = Intent {
            is_broken: false,
            has_activation: false,
            ..self.intent
        };
        let mut image = self
            .live
            .text(SOURCE)
            .filter(|image| ![MISSING_IMAGE, CRASHING_IMAGE].contains(image))
            .unwrap_or("registry.example/agent:1")
            .to_owned();
        let mut settings = Settings::default();
        for _ in 0..self.rng.usize(1..4) {
            match self.rng.u8(..17) {
                15.. => settings.set(BOOT_SETTING, json!([format!("tty{}", self.rng.u8(..))])),
                0 => image = MISSING_IMAGE.into(),
                1 => image = CRASHING_IMAGE.into(),
                2 => intent.pair = UNTRUSTED,
                3 if intent.has_node_config => intent.max_pods = FATAL_MAX_PODS,
                4 => image = format!("registry.example/agent:{}", self.rng.u8(..)),
                5 => intent.pair = usize::from(intent.pair == 0),
                6 => intent.max_pods = intent.max_pods % 100 + 1,
                7 => intent.has_extra_file = !intent.has_extra_file,
                12..15 => settings.set(self.rng.choice(&GUARDED[2..]).unwrap(), PRUNED),
                8 => settings.set("kernel.lockdown", self.rng.choice(["none", "integrity"])),
                9 => settings.set(
                    MIRRORS,
                    mirror(&format!("https://m{}.example", self.rng.u8(..))),
                ),
                10 if self.rng.bool() => settings.set(MIRRORS, mirror(BROKEN_MIRROR)),
                _ => settings.set("motd", self.rng.u8(..).to_string()),
            }
        }
        self.offer(intent, image, settings);
    }

    /// As `hybridctl apply` would, if there is a Node to make it to.
    pub fn offer(&mut self, intent: Intent, image: String, settings: Settings) {
        let boot = settings.get(BOOT_SETTING).map(|_| BootStep::Reboot);
        self.offer_with(intent, image, settings, boot);
    }

    pub fn offer_with(
        &mut self,
        intent: Intent,
        image: String,
        mut settings: Settings,
        boot: Option<BootStep>,
    ) {
        let key =
            [API_SERVER, NODE_NAME].map(|key| self.live.text(key).unwrap_or_default().to_owned());
        let uid = self
            .nodes
            .get(&key.clone().into())
            .map(|node| node.object["metadata"]["uid"].clone());
        // An update has no activation, so a node that is yet to be given one must keep its user-data.
        let (Some(Value::String(uid)), true) =
            (uid, !self.intent.by_ssm || self.live.has(CONTROL_USER_DATA))
        else {
            return;
        };
        let terms = Terms {
            node_uid: uid,
            is_ready: true,
            allows_unguarded: true,
            expires_at: self.true_time(self.now) + offer::LIFE,
        };
        let mut values = settings.clone();
        values.retain(|key| settings.text(key) != Some(PRUNED));
        let update = Update {
            image: image.clone(),
            user_data: intent.user_data(),
            settings: values.to_nested().into_exposed(),
            prunes: settings
                .keys()
                .filter(|key| values.get(key).is_none())
                .map(Item::of_setting)
                .collect(),
            boot,
            ..Update::default()
        };
        let bytes = update.offer(terms).unwrap().into_exposed();
        let hash = fingerprint(&bytes);
        self.tell((boot, &image, intent, &settings));
        settings.set(SOURCE, image);
        settings.set(USER_DATA, to_base64(intent.user_data()));
        self.banks.is_drained |= boot.is_some_and(BootStep::reboots);
        self.known_intents.push(intent);
        self.updates.offers.push((hash.clone(), settings, intent));
        self.updates.secret = Some(bytes);
        self.nodes
            .get_mut(&key.into())
            .unwrap()
            .edit(|metadata| metadata["annotations"]["hybrid-agent/offer"] = hash.into());
        self.end_watches();
        let patience = self
            .rng
            .choice([2 * SECOND, MINUTE, 4 * MINUTE, 40 * MINUTE])
            .unwrap();
        let patience = self.rng.u64(..patience);
        self.after(patience, Event::WithdrawOffer);
    }

    pub fn withdraw_offer(&mut self) {
        self.updates.secret = None;
        self.lift_cordon();
        for node in self
            .nodes
            .values_mut()
            .filter(|node| !node.object.is_null())
        {
            node.edit(|metadata| metadata["annotations"]["hybrid-agent/offer"] = Value::Null);
        }
        self.end_watches();
    }

    fn can_pass(&self, wanted: &Settings, intent: &Intent) -> bool {
        // A node that is unwell already may pass an update that leaves it so.
        let is_as_bad = |is_bad: fn(&Intent) -> bool| {
            let mut set_by_hand = self
                .known_intents
                .iter()
                .filter(|known| known.has_activation);
            !is_bad(intent) || set_by_hand.any(is_bad)
        };
        ![MISSING_IMAGE, CRASHING_IMAGE].contains(&wanted.text(SOURCE).unwrap())
            && !has_broken_mirror(wanted)
            && is_as_bad(|known| !known.by_ssm && known.pair == UNTRUSTED)
            && is_as_bad(|known| known.has_node_config && known.max_pods == FATAL_MAX_PODS)
    }

    /// For each write of the journal, before it happens.
    pub fn note_journal(&mut self, bytes: &[u8]) {
        let (old, new): (_, Value) = (self.journal(), serde_json::from_slice(bytes).unwrap());
        if old["trial"].is_null() && !new["trial"].is_null() {
            self.updates.before = Some(guarded(&self.live));
            self.updates.in_force = to_base64(self.effective().user_data());
            self.banks.was_changed_by_hand = false;
        }
        if old["trial"].is_null() || !new["trial"].is_null() {
            return;
        }
        assert!(
            self.updates.unsynced.is_empty(),
            "a power cut could undo the result"
        );
        let (_, wanted, intent) = &self
            .updates
            .offers
            .iter()
            .find(|(hash, ..)| *hash == old["trial"]["offer"])
            .unwrap()
            .clone();
        // On a full disk, a later offer can end before the refusal of this one is written.
        let result = if new["last"]["offer"] == old["trial"]["offer"] {
            new["last"]["result"].as_str().unwrap()
        } else {
            assert!(old["trial"]["progress"].is_null(), "a result is lost");
            "refused"
        };
        if !old["trial"]["reboot"].is_null() {
            self.assert_boot_is_as_reported(&old["trial"], result);
        }
        if !old["trial"]["reboot"]["switch"].is_null() {
            return assert!(
                self.updates
                    .before
                    .take()
                    .is_none_or(|before| before == guarded(&self.live))
            );
        }
        self.updates.results[0] += usize::from(result == "applied");
        self.updates.results[1] += usize::from(result == "rolled-back");
        let Some(mut expected) = self.updates.before.take() else {
            return;
        };
        if result == "rolled-back" {
            expected.set(USER_DATA, &*self.updates.in_force);
        } else if result == "applied" {
            assert!(self.can_pass(wanted, intent), "a bad update has passed");
            let earlier = expected.clone();
            expected.overlay(wanted);
            expected.retain(|key| wanted.text(key) != Some(PRUNED));
            if wanted.text("kernel.lockdown") == Some(PRUNED) && earlier.has("kernel.lockdown") {
                expected.set("kernel.lockdown", "integrity");
            }
            assert_eq!(
                self.disk.files.contains_key("/opt/extra"),
                intent.has_extra_file
            );
        }
        assert!(
            guarded(&self.live) == expected,
            "{result}, and the settings are neither the old nor the new"
        );
        assert_eq!(
            self.disk.text(&format!("{OWN}/user-data")),
            *expected.decoded(USER_DATA).expose()
        );
        assert_eq!(
            self.disk.text("/etc/motd"),
            expected.text("motd").unwrap_or_default()
        );
        let was_written = !self.disk.text("/opt/extra").is_empty();
        assert!(
            result == "applied"
                || !was_written
                || !old["trial"]["files"]
                    .get("/opt/extra")
                    .is_some_and(Value::is_null)
        );
    }

    /// What `host-containers` does for one of our two.
    pub fn reset_container(&mut self, name: &str) {
        let key = |member: &str| format!("host-containers.{name}.{member}");
        let Some(source) = self.live.text(&key("source")) else {
            assert!(
                !self.live.keys().any(|live| live.starts_with(&key(""))),
                "the boot would stop"
            );
            return;
        };
        let environment = format!(
            "CTR_SOURCE={source}\n# CTR_ENABLED={}\n",
            self.live.is_true(&key("enabled"))
        );
        self.disk.put(
            &format!("/etc/host-containers/{name}.env"),
            environment,
            self.wall(),
        );
        if name == GUARD {
            return self.restart_guard();
        }
        let user_data = self.live.decoded(USER_DATA).into_exposed();
        let path = format!("{OWN}/user-data");
        if self.disk.text(&path) != user_data {
            self.intent = *self
                .known_intents
                .iter()
                .rfind(|known| known.user_data() == user_data)
                .unwrap();
            self.put_backs.clear();
            self.helper_has_worked &= self.is_settled_on_helper();
        }
        self.disk.put(&path, user_data, self.wall());
        self.restart_agent();
    }

    pub fn unit_has(&self, container: &str, text: &str) -> bool {
        self.disk
            .text(&format!("/etc/host-containers/{container}.env"))
            .contains(text)
    }

    pub fn restart_guard(&mut self) {
        self.updates.guard = None;
        self.events
            .retain(|(_, event)| !matches!(event, Event::GuardPass | Event::GuardAnswer(_)));
        if self.unit_has(GUARD, "CTR_ENABLED=true") {
            let delay = self.rng.choice([1, 5 * SECOND, 45 * SECOND]).unwrap();
            self.after(delay, Event::GuardPass);
        }
    }

    /// Bottlerocket syncs no commit.
    pub fn lose_unsynced_commits(&mut self) {
        for (key, old) in std::mem::take(&mut self.updates.unsynced).into_iter().rev() {
            if self.rng.bool() {
                self.live.retain(|other| other != key);
                self.live.set(&key, old);
            }
        }
    }

    fn guards_clock(&mut self, started: u64) -> Now {
        Now {
            wall: self.wall(),
            elapsed: Duration::from_millis(self.now - started),
            jitter: self.rng.f64(),
        }
    }

    pub fn guard_pass(&mut self) {
        let running = self.updates.guard.take();
        let (mut guard, started) =
            running.unwrap_or_else(|| (Guard::new(GUARD, &self.disk).unwrap(), self.now));
        let now = self.guards_clock(started);
        self.disk.runs_agent = self.agent.is_some();
        let api = (self.now >= self.faults.api_down_until).then_some((&self.os, &self.live));
        let watched = self.disk.watched.take();
        guard.pass(api.ok_or(finding(Code::ApiUnreachable)), &self.disk, now);
        self.disk.watched.replace(watched);
        let pause = loop {
            match guard.next(now) {
                Next::Act(action) => {
                    self.assert_no_secret(&action);
                    match self.act(&action, GUARD) {
                        Ok(result) => guard.finished(result, now),
                        Err(_) => return self.restart_guard(),
                    }
                }
                Next::Start(call) => {
                    // An activation may take effect long before its answer comes.
                    if let (Call::Os(call), true) = (&call, self.rng.bool()) {
                        let _ = self.answer_as_update_api(*call);
                    }
                    let delay = self.rng.u64(1..=self.faults.call_delay);
                    self.after(delay, Event::GuardAnswer(call));
                }
                Next::Log(_, line) => {
                    self.assert_no_secret(&line);
                    self.tell(line);
                }
                Next::Pause(delay) => break delay.as_millis() as u64,
                _ => break 20,
            }
        };
        self.updates.guard = Some((guard, started));
        self.after(pause, Event::GuardPass);
    }

    pub fn answer_guard(&mut self, call: &Call) {
        let (mut guard, started) = self.updates.guard.take().unwrap();
        // What AWS tells the guard is no evidence that the agent has.
        let known = (self.refused_at.clone(), self.granted.clone());
        let result = self.answer(call, self.now < self.faults.calls_silent_until);
        (self.refused_at, self.granted) = known;
        guard.answered(call, result, self.guards_clock(started));
        self.updates.guard = Some((guard, started));
    }

    /// The actions that only a guard takes, or takes by other rules than the agent.
    pub fn carry_out_for_guard(&mut self, action: &Action) {
        match action {
            Action::Commit(changes) => {
                let containers = changes
                    .keys()
                    .filter(|key| key.starts_with("host-containers"))
                    .count();
                assert!(
                    containers == 0 || containers == changes.keys().count(),
                    "this would restart control"
                );
                self.note_site_commit(changes);
                let olds = changes
                    .keys()
                    .filter(|key| GUARDED.contains(key) || *key == LOCK)
                    .map(|key| (key.into(), self.live.get(key).cloned()));
                self.updates.unsynced.extend(olds);
                self.live.overlay(changes);
                self.launch_apply(changes.keys());
            }
            Action::Unset(keys) => {
                let was_unset = |key: &String| {
                    self.updates
                        .before
                        .as_ref()
                        .is_none_or(|before| before.get(key).is_none())
                };
                let removed = self.journal()["trial"]["removal"]["unset"].take();
                assert!(
                    keys.iter()
                        .all(|key| was_unset(key) || items(&removed).any(|other| other == key)),
                    "{keys:?}"
                );
                self.live
                    .retain(|key| !keys.iter().any(|removed| removed == key));
            }
            Action::Sync(keys) => self.updates.unsynced.retain(|(key, _)| !keys.contains(key)),
            _ => unreachable!(),
        }
    }

    pub fn assert_no_trial_is_left(&self) {
        assert!(self.journal()["download"].is_null() && !self.banks.switches);
        assert_eq!(self.live.text(LOCK).unwrap_or("latest"), "latest");
        assert!(self.journal()["trial"].is_null() && self.updates.guard.is_none());
        assert!(
            !self
                .live
                .is_true(&format!("host-containers.{GUARD}.enabled"))
        );
        assert!(self.unit_has(CONTAINER, self.live.text(SOURCE).unwrap()));
    }
}
