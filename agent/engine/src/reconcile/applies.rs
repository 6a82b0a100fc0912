//! A commit is only stored. Its apply may be late or lost and is never reported, so the host's
//! files are the proof.

use super::memory::Awaited;
use super::pass::Pass;
use crate::action::Action;
use crate::store::state::AwaitedRender;
use hybrid_core::aws_profile::{self as profile, Keys};
use hybrid_core::bottlerocket::host::Seen;
use hybrid_core::bottlerocket::host::container_exists;
use hybrid_core::bottlerocket::kubelet::{self, Rendered};
use hybrid_core::bottlerocket::path::{AWS_CONFIG, AWS_CREDENTIALS, HostPath};
use hybrid_core::bottlerocket::settings::{
    CONFIG, CONTROL_ENABLED, CONTROL_USER_DATA, CREDENTIALS, HOSTNAME, NODE_NAME,
};
use hybrid_core::finding::{Code, Finding};
use hybrid_core::identity::helper::CREDENTIAL_PROCESS;

use std::time::Duration;

const UNRECOGNISED_PATIENCE: Duration = Duration::from_secs(30);
const PULL_PATIENCE: Duration = Duration::from_secs(5 * 60);
const QUICKEST_POLL: Duration = Duration::from_millis(1);
const SLOWEST_POLL: Duration = Duration::from_secs(5);

const KUBELET_FILES: &str = "/etc/kubernetes/kubelet";

/// One wording for every stage of an apply, so that the console gets one line.
pub fn pending() -> Finding {
    Code::ApplyPending.at(
        "the host",
        "Bottlerocket has stored the agent's settings, but its files or kubelet do not have them yet",
        "the agent asks again; if this lasts, look for thar-be-settings in the journal",
    )
}

/// Waits for the apply of `key`, and repeats it when it seems lost. A `routine` one, such as a
/// rotation's, leaves the state alone unless it is overdue.
fn await_apply(pass: &mut Pass, key: &'static str, routine: bool) {
    let waited = pass.wait(Awaited::Apply(key));
    if waited.due {
        pass.act(Action::apply(key));
    }
    pass.plan.settling = true;
    if waited.overdue || !routine {
        pass.report(pending());
    }
}

/// The same for kubelet's files, whose repeated apply restarts kubelet and so has a budget.
fn await_kubelet_apply(pass: &mut Pass, routine: bool) {
    let now = pass.now.wall;
    if let Some(next) = pass.store.record.put_backs.next_try(KUBELET_FILES, now) {
        return pass.does_not_stay(KUBELET_FILES, next);
    }
    await_apply(pass, NODE_NAME, routine);
    if pass.plan.actions.contains(&Action::apply(NODE_NAME)) {
        // If the files are as old as at the last repeat, that one was lost and restarted nothing.
        let rendered_at = kubelet::rendered_at(pass.host);
        if std::mem::replace(&mut pass.memory.repeated_render, rendered_at) != rendered_at {
            pass.store.record.put_backs.spend(KUBELET_FILES, now);
        }
    }
}

/// Notes the host as it is before a commit of kubelet's settings.
pub fn expect_kubelet_render(pass: &mut Pass) {
    pass.store.state.awaited_render = Some(AwaitedRender {
        rendered_at: kubelet::rendered_at(pass.host),
        kubelets: pass.host.kubelets().into_iter().map(|k| k.id).collect(),
    });
}

pub enum Kubelet {
    /// If it got credentials now, it would register as the settings say.
    Current,
    Behind,
}

/// Waits until kubelet's files have the settings, and no kubelet from before them runs.
pub fn confirm_kubelet(pass: &mut Pass, has_credentials: bool) -> Kubelet {
    let awaited = pass.store.state.awaited_render.clone();
    // Nothing of ours is on its way, and no first credentials are held back.
    let routine = has_credentials && awaited.is_none();
    let current = match kubelet::rendered(pass.host, pass.settings) {
        Rendered::Behind => false,
        Rendered::Unrecognised => return await_recognisable_files(pass, routine),
        Rendered::Current(_) if routine => true,
        Rendered::Current(at) => {
            let (before, old_kubelets) = match awaited {
                Some(awaited) => (awaited.rendered_at, awaited.kubelets),
                None => (None, Vec::new()),
            };
            let is_old = |kubelet: &kubelet::Process| {
                old_kubelets.contains(&kubelet.id) || kubelet.predates(at, pass.settings)
            };
            let is_rendered = kubelet::rendered_at(pass.host) != before;
            let old_one_runs = is_rendered && pass.host.kubelets().iter().any(is_old);
            if old_one_runs {
                // No file changes when a process ends.
                let since = pass.now.wall.duration_since(at).unsigned_abs();
                pass.recheck_in((since / 32).clamp(QUICKEST_POLL, SLOWEST_POLL));
            }
            is_rendered && !old_one_runs
        }
    };
    if current {
        pass.store.state.awaited_render = None;
        return Kubelet::Current;
    }
    await_kubelet_apply(pass, routine);
    Kubelet::Behind
}

/// The files may be in mid-write, or laid out by a newer OS. After 30 s the agent goes on without them.
fn await_recognisable_files(pass: &mut Pass, routine: bool) -> Kubelet {
    let waited = pass.wait(Awaited::RecognisableKubeletFiles).duration;
    let finding = Code::KubeletFilesUnrecognised.at(
        KUBELET_FILES,
        "kubelet's files cannot be read or recognised, so its identity is unconfirmed",
        "the agent went on after 30 s: check the Node's name and provider ID",
    );
    if waited >= UNRECOGNISED_PATIENCE {
        pass.store.state.awaited_render = None;
        pass.warn(finding);
        return Kubelet::Current;
    }
    if !routine {
        pass.plan.settling = true;
        pass.report(pending());
    }
    pass.recheck_in(UNRECOGNISED_PATIENCE - waited);
    Kubelet::Behind
}

pub fn confirm_hostname(pass: &mut Pass) {
    let file = pass
        .host
        .watched_file(&HostPath::known("/etc/network/hostname.env"));
    let rendered = kubelet::line_value(file.text(), "HOSTNAME=");
    if rendered.is_some() && rendered != pass.settings.text(HOSTNAME) {
        await_apply(pass, HOSTNAME, true);
    }
}

pub fn confirm_control(pass: &mut Pass) {
    let file = pass.host.watched_file(&HostPath::user_data_of("control"));
    if file.bytes() != pass.settings.bytes(CONTROL_USER_DATA).expose() {
        await_apply(pass, CONTROL_ENABLED, false);
    } else if !container_exists("control", pass.host) {
        // A repeat would cut short the pull of its image.
        let waited = pass.wait(Awaited::ControlToStart);
        if waited.due && waited.duration >= PULL_PATIENCE {
            pass.act(Action::apply(CONTROL_ENABLED));
        }
    }
}

/// One apply rewrites both files in `/root/.aws`.
pub fn confirm_aws_files(pass: &mut Pass) {
    let credentials = pass.host.watched_file(&HostPath::known(AWS_CREDENTIALS));
    let config = pass.host.watched_file(&HostPath::known(AWS_CONFIG));
    for file in [&credentials, &config] {
        if let Seen::Unreadable(why) = file {
            let cause = format!("its files cannot be read ({why}), so applies are unconfirmed");
            let remedy = "check that the Node is Ready";
            return pass.warn(Code::AwsFilesUnreadable.at("/root/.aws", cause, remedy));
        }
    }
    let wanted = pass.settings.decoded(CREDENTIALS);
    let same_keys = Keys::read(credentials.text()) == Keys::read(wanted.expose())
        && profile::has_keys(credentials.text()) == profile::has_keys(wanted.expose());
    let same_process = profile::get(config.text(), CREDENTIAL_PROCESS)
        == profile::get(pass.settings.decoded(CONFIG).expose(), CREDENTIAL_PROCESS);
    if !(same_keys && same_process) {
        await_apply(pass, CREDENTIALS, true);
    }
}
