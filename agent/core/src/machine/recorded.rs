//! The status that the last pass recorded, as `status` and `doctor` read it.

use crate::bottlerocket::container::STATUS;
use crate::bottlerocket::host::HostView;
use crate::bottlerocket::path::HostPath;
use crate::finding::Code;
use crate::health::{Recorded, expired_since};
use crate::status::{Renewal, State, Status};
use crate::stored::{self};
use jiff::Timestamp;

/// The status goes here, in memory, while the disk cannot take it.
pub(super) fn spare_status(container: &str) -> HostPath {
    HostPath::in_memory(container, STATUS)
}

fn recorded(container: &str, host: &dyn HostView) -> Option<Recorded> {
    let read = |path: HostPath| stored::decode(host.file(&path).bytes());
    read(spare_status(container)).or_else(|| read(HostPath::of_container(container).join(STATUS)))
}

/// `None` unless the last pass was of a node that enrolls.
pub fn recorded_renewal(container: &str, host: &dyn HostView) -> Option<Renewal> {
    recorded(container, host)?.renewal
}

/// What the last pass recorded, with its times judged against the clock.
pub fn recorded_status(container: &str, host: &dyn HostView, now: Timestamp) -> Status {
    let directory = HostPath::of_container(container);
    let mut status = recorded(container, host)
        .map(|its| its.status)
        .unwrap_or_else(|| {
            let mut status = Status::default();
            let cause = "the agent has recorded nothing here yet";
            let remedy = "check that its host container is enabled and its image can be pulled";
            status.report(
                State::Waiting,
                &Code::NoStatus.at(&directory, cause, remedy),
            );
            status
        });
    for finding in expired_since(&status, now) {
        status.report(State::Degraded, &finding);
    }
    status
}
