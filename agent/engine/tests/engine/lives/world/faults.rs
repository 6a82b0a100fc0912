//! What goes wrong, and what the operator changes.

use self::Fault::*;
use super::cluster::Trouble;
use super::updates::USER_DATA;
use super::{Event, World};
use crate::disk::CONTAINER;
use crate::fake_transaction;
use crate::lives::intent::{FATAL_MAX_PODS, Intent, UNTRUSTED};
use crate::lives::{MINUTE, SECOND};
use hybrid_core::bottlerocket::path::CONTROL_SSM_DIR;
use hybrid_core::text::to_base64;

#[derive(Clone, Copy, Debug)]
enum Fault {
    LostApplies,
    SlowApplies,
    ApiOutage,
    UnansweredChanges,
    FullDisk,
    BadPendingFile,
    ControlRestart,
    Kill,
    KillBetweenSteps,
    Reboot,
    SlowCalls,
    RefusedLookups,
    Rival,
    NewPair,
    UntrustedPair,
    NewOptions,
    FatalOption,
    BrokenUserData,
    NewProvider,
    NewCluster,
    RollBack,
    ClusterTrouble,
    NodeDeleted,
    Moved,
    Offer,
    NewOs,
    GuardKill,
    FailingReads,
    NewCa,
    NewLease,
    NetworkOutage,
    SilentCalls,
    Throttling,
    RefusedPairs,
    ClockJump,
    NewName,
    OtherOs,
}

const MILD: [Fault; 30] = [
    LostApplies,
    SlowApplies,
    ApiOutage,
    UnansweredChanges,
    FullDisk,
    BadPendingFile,
    ControlRestart,
    Kill,
    KillBetweenSteps,
    Reboot,
    SlowCalls,
    RefusedLookups,
    Rival,
    NewPair,
    UntrustedPair,
    NewOptions,
    FatalOption,
    BrokenUserData,
    NewProvider,
    NewCluster,
    RollBack,
    ClusterTrouble,
    NodeDeleted,
    Moved,
    GuardKill,
    FailingReads,
    NewLease,
    // A rotation takes several steps.
    NewCa,
    NewCa,
    NewCa,
];
/// These excuse credentials that stop working.
const SEVERE: [Fault; 7] = [
    NetworkOutage,
    SilentCalls,
    Throttling,
    RefusedPairs,
    ClockJump,
    NewName,
    OtherOs,
];

pub struct Faults {
    pub api_down_until: u64,
    /// For each of the next changes that get no answer, whether the API carries it out.
    pub unanswered: Vec<bool>,
    pub network_down_until: u64,
    pub calls_silent_until: u64,
    pub throttled_until: u64,
    pub pairs_refused_until: u64,
    /// Besides the one that AWS never takes.
    pub refused_pair: Option<usize>,
    pub lookups_refused_until: u64,
    pub cluster_trouble: (Trouble, u64),
    pub rival_until: u64,
    pub disk_full_until: u64,
    pub reads_fail_until: u64,
    pub clock_error: i64,
    pub applies_to_lose: u32,
    /// For the next commit.
    pub pending_file: Option<fake_transaction::Trouble>,
    pub apply_delay: u64,
    pub call_delay: u64,
    /// How many more writes and commits the agent makes before it is killed.
    pub kill_after: Option<u32>,
}

impl Faults {
    pub const NONE: Self = Self {
        api_down_until: 0,
        unanswered: Vec::new(),
        network_down_until: 0,
        calls_silent_until: 0,
        throttled_until: 0,
        pairs_refused_until: 0,
        refused_pair: None,
        lookups_refused_until: 0,
        cluster_trouble: (Trouble::Down, 0),
        rival_until: 0,
        disk_full_until: 0,
        reads_fail_until: 0,
        clock_error: 0,
        applies_to_lose: 0,
        pending_file: None,
        apply_delay: 50,
        call_delay: 300,
        kill_after: None,
    };
}

impl World {
    pub fn inject_fault(&mut self) {
        let [soon, late] = [5, 120].map(|minutes| self.now + self.rng.u64(..minutes * MINUTE));
        let severe = if self.is_calm { &[][..] } else { &SEVERE };
        let offers = if self.intent.takes_updates {
            &[[Offer; 8], [NewOs; 8]].concat()[..]
        } else {
            &[Offer]
        };
        let fault = self.rng.choice([&MILD, offers, severe].concat()).unwrap();
        self.advance_rotation();
        self.tell(fault);
        let other = |now: &str, [one, two]: [&'static str; 2]| if now == one { two } else { one };
        let Intent {
            by_ssm,
            has_node_config,
            ..
        } = self.intent;
        match fault {
            LostApplies => self.faults.applies_to_lose = self.rng.u32(1..=2),
            SlowApplies => {
                self.faults.apply_delay = self.rng.choice([1, 50, 5 * SECOND, 25 * SECOND]).unwrap()
            }
            ApiOutage => self.faults.api_down_until = soon,
            UnansweredChanges => self.faults.unanswered = vec![self.rng.bool(), self.rng.bool()],
            FullDisk => self.faults.disk_full_until = soon,
            BadPendingFile => {
                use fake_transaction::Trouble::{Altered, Deleted, Torn, WriteFails};
                let full = WriteFails(std::io::ErrorKind::StorageFull);
                self.faults.pending_file = self.rng.choice([Torn, Altered, Deleted, full]);
            }
            ControlRestart => self.restart_control(),
            Kill => self.restart_agent(),
            KillBetweenSteps => self.faults.kill_after = Some(self.rng.u32(..20)),
            Reboot => self.reboot(),
            SlowCalls => self.faults.call_delay = 9 * SECOND,
            RefusedLookups => self.faults.lookups_refused_until = late,
            Rival => {
                self.faults.rival_until = self.now + self.rng.u64(..30 * MINUTE);
                self.soon(Event::Rival);
            }
            NewPair => self.change(|intent| intent.pair = usize::from(intent.pair == 0)),
            // A first pair has no predecessor to keep.
            UntrustedPair
                if self.helpers_pair().is_some_and(|pair| pair.is_ok()) || !self.is_calm =>
            {
                self.change(|intent| intent.pair = UNTRUSTED)
            }
            NewOptions => self.change(|intent| {
                (intent.max_pods, intent.pod_identity) =
                    (intent.max_pods % 100 + 1, !intent.pod_identity)
            }),
            FatalOption if has_node_config => {
                self.change(|intent| intent.max_pods = FATAL_MAX_PODS)
            }
            // With no valid copy stored, there would be nothing to carry on with.
            BrokenUserData if self.kept.is_some() => self.change(|intent| intent.is_broken = true),
            NewProvider => self.change(|intent| intent.by_ssm = !by_ssm),
            NewCluster if has_node_config => {
                self.change(|intent| intent.cluster = other(intent.cluster, ["lab", "prod"]))
            }
            RollBack => self.roll_back(),
            ClusterTrouble => {
                let troubles = [
                    Trouble::Down,
                    Trouble::Silent,
                    Trouble::Refuses(403),
                    Trouble::Refuses(503),
                ];
                self.faults.cluster_trouble = (
                    self.rng.choice(troubles).unwrap(),
                    self.rng.choice([soon, late, u64::MAX]).unwrap(),
                );
                self.end_watches();
            }
            NodeDeleted => {
                self.banks.has_lost_cordon |= self.banks.is_drained;
                self.nodes
                    .values_mut()
                    .for_each(|node| node.object = Default::default());
                self.end_watches();
            }
            Moved => self.move_machine(),
            NewCa => self.publish_ca(),
            NewLease => self.new_lease(),
            Offer => self.offer_update(),
            NewOs => {
                let patch = self.rng.u32(..9);
                self.banks.lock_slips = self.rng.u8(..8) == 0;
                self.offer_os(patch);
            }
            GuardKill => self.restart_guard(),
            // Once, since the agent gives a file up after two minutes.
            FailingReads if self.faults.reads_fail_until == 0 => {
                self.faults.reads_fail_until = self.now + self.rng.u64(1..90 * SECOND)
            }
            NetworkOutage => self.faults.network_down_until = late,
            SilentCalls => self.faults.calls_silent_until = late,
            Throttling => self.faults.throttled_until = soon,
            RefusedPairs => self.faults.pairs_refused_until = late,
            ClockJump => {
                self.faults.clock_error =
                    self.rng.choice([0, 2, -2, 200, -200]).unwrap() * MINUTE as i64;
                self.put_backs.clear();
            }
            NewName if by_ssm => {
                self.instance = None;
                self.disk
                    .files
                    .retain(|path, _| !path.starts_with(CONTROL_SSM_DIR));
                self.restart_control();
            }
            NewName if has_node_config => {
                self.change(|intent| intent.name = other(intent.name, ["node-01", "node-02"]))
            }
            OtherOs => {
                let version = if self.os.has_shell() {
                    "1.36.0"
                } else {
                    "1.50.0"
                };
                self.os.version_id = version.into();
                (self.banks.switches, self.banks.was_changed_by_hand) = (false, true);
                self.reboot();
            }
            FailingReads | UntrustedPair | FatalOption | BrokenUserData | NewCluster | NewName => {}
        }
    }

    pub fn change(&mut self, change: impl FnOnce(&mut Intent)) {
        if self.intent.can_work() {
            self.earlier.push(self.intent);
        }
        let mut intent = Intent {
            is_broken: false,
            ..self.intent
        };
        change(&mut intent);
        intent.has_activation = true;
        self.known_intents.push(intent);
        self.updates.before = None;
        self.live.set(USER_DATA, to_base64(intent.user_data()));
        self.reset_container(CONTAINER);
        self.intent = intent;
    }

    /// Sets any of the earlier user-data again.
    fn roll_back(&mut self) {
        if let Some(earlier) = self.rng.choice(self.earlier.clone()) {
            self.change(|intent| *intent = earlier);
        }
    }

    pub fn end_faults(&mut self) {
        self.tell("the faults end");
        if self.faults.clock_error != 0 {
            self.put_backs.clear();
        }
        // A node must be `configured` even if its cluster never takes a report again.
        let lasting = Some(self.faults.cluster_trouble).filter(|(_, until)| *until == u64::MAX);
        self.faults = Faults::NONE;
        self.faults.cluster_trouble = lasting.unwrap_or(self.faults.cluster_trouble);
        // An open trial would undo the operator's mend.
        self.events
            .retain(|(_, event)| !matches!(event, Event::OfferSwitch(_)));
        self.withdraw_offer();
        self.run_for(MINUTE);
        for _ in 0..20 {
            if !self.journal()["trial"].is_null() {
                self.run_for(MINUTE);
            }
        }
        self.leave_bad_release();
        if !self.intent.can_work() {
            self.roll_back();
        }
        self.look_up_if_behind();
    }
}
