//! The steps of each kind of work, in an order that is safe to stop in anywhere.

use crate::machine::mark::Stage;
use crate::machine::vm::Power;
use crate::plan::work::{Kind, Work};
use Side::{New, Old};
use Step::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Old,
    New,
}

/// Each does nothing if its aim is reached already.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Adopt,
    ReadTemplate,
    Admit,
    Clone,
    Configure,
    /// The `command` driver's `create`.
    RunCreate,
    Reach(Stage),
    /// Fails if the drain would be refused.
    Foresee,
    /// Fails on a foreign disk. Volumes count once the side has been drained.
    CheckDisks {
        is_drained: bool,
    },
    Cordon(Side),
    Drain(Side),
    Uncordon,
    /// Notes in the Node's record that its VM is going.
    Doom,
    /// The `command` driver's `destroy`.
    RunDestroy,
    Stop(Side),
    Start(Side),
    Deregister(Side),
    DeleteNode(Side),
    AwaitJoin,
    AwaitReturn,
    Pin(Side),
    /// Notes in the Node's record which command made its VM.
    Record(Side),
    /// Deletes the node's activations. It may first deregister the machines that they have admitted in vain.
    EndActivations {
        deregisters: bool,
    },
    Destroy(Side),
    Rename,
    /// What follows if any later step fails.
    OnFailure(Recovery),
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Recovery {
    /// The next run takes it up.
    #[default]
    Leave,
    /// The old VM is still in service.
    Undo,
    GoBack,
}

const END_ACTIVATIONS: Step = EndActivations { deregisters: true };
const CHECK: [Step; 2] = [CheckDisks { is_drained: false }, Foresee];
const EMPTY: [Step; 3] = [Cordon(Old), Drain(Old), CheckDisks { is_drained: true }];
const SETTLE: [Step; 5] = [
    OnFailure(Recovery::Leave),
    Record(New),
    Pin(New),
    END_ACTIVATIONS,
    Reach(Stage::Joined),
];
const REMOVE: [Step; 7] = [
    Doom,
    OnFailure(Recovery::Leave),
    RunDestroy,
    Stop(Old),
    Deregister(Old),
    DeleteNode(Old),
    Destroy(Old),
];
const SWAP: [Step; 4] = [
    OnFailure(Recovery::Leave),
    Stop(Old),
    OnFailure(Recovery::GoBack),
    DeleteNode(Old),
];
const SUCCEED: [Step; 3] = [Deregister(Old), Destroy(Old), Rename];
const DISCARD: [Step; 2] = [Stop(New), Destroy(New)];
pub const DEMOLISH: [Step; 4] = [
    CheckDisks { is_drained: true },
    RunDestroy,
    Stop(Old),
    Destroy(Old),
];

pub fn of(work: &Work) -> Vec<Step> {
    let is_running = work.new.as_ref().is_some_and(|vm| vm.power == Power::On);
    let prove: &[Step] = if is_running {
        &[]
    } else {
        &[ReadTemplate, Admit]
    };
    let make: &[Step] = if is_running {
        &[]
    } else {
        &[Clone, Configure, RunCreate]
    };
    let adopt: &[Step] = if work.adopts {
        &[Adopt, Record(Old), Pin(Old)]
    } else {
        &[]
    };
    let join = [&[Start(New), AwaitJoin][..], &SETTLE].concat();
    let undo = [OnFailure(Recovery::Undo)];
    let parts: &[&[Step]] = match work.kind {
        Kind::Keep => &[adopt, &[EndActivations { deregisters: false }]],
        Kind::Create => &[prove, make, &join, &[Rename]],
        Kind::Remake => &[
            adopt,
            &CHECK,
            &DISCARD[..usize::from(work.new.is_some()) * 2],
            &undo,
            prove,
            &EMPTY,
            &REMOVE,
            make,
            &join,
        ],
        Kind::Retire => &[&CHECK, &undo, &EMPTY, &REMOVE, &[END_ACTIVATIONS]],
        Kind::Replace => &[
            adopt,
            &CHECK,
            &DISCARD,
            &undo,
            &[ReadTemplate, Admit, Clone, Configure],
            &EMPTY,
            &[OnFailure(Recovery::Leave), Reach(Stage::Swapping)],
            &SWAP,
            &join,
            &SUCCEED,
        ],
        Kind::Resume(Stage::Cloned) => &[&[END_ACTIVATIONS], &DISCARD],
        Kind::Resume(Stage::Swapping) if is_running => {
            &[&[OnFailure(Recovery::GoBack)], &join, &SUCCEED]
        }
        Kind::Resume(Stage::Swapping) => &[&EMPTY, &SWAP, &[Admit, Configure], &join, &SUCCEED],
        Kind::Resume(Stage::Abandoned) => &[&after_failure(Recovery::GoBack, work)],
        Kind::Resume(Stage::Joined) => &[&SUCCEED],
    };
    parts.concat()
}

pub fn after_failure(recovery: Recovery, work: &Work) -> Vec<Step> {
    match recovery {
        Recovery::Leave => Vec::new(),
        Recovery::Undo if work.kind == Kind::Replace => {
            [&[Uncordon, END_ACTIVATIONS][..], &DISCARD].concat()
        }
        Recovery::Undo => vec![Uncordon, EndActivations { deregisters: false }],
        Recovery::GoBack => vec![
            Reach(Stage::Abandoned),
            Cordon(New),
            Drain(New),
            Stop(New),
            Deregister(New),
            DeleteNode(New),
            Start(Old),
            END_ACTIVATIONS,
            Stop(New),
            Destroy(New),
            AwaitReturn,
            Pin(Old),
        ],
    }
}
