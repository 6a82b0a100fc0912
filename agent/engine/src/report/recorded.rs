//! The status that the last pass recorded, as `status` and `doctor` read it.

use crate::health::expired_since;
use hybrid_core::bottlerocket::container::STATUS;
use hybrid_core::bottlerocket::host::HostView;
use hybrid_core::bottlerocket::path::HostPath;
use hybrid_core::finding::Code;
use hybrid_core::protocol::format;
use hybrid_core::protocol::status::{State, Status};
use jiff::Timestamp;

pub const START_THE_AGENT: &str =
    "check that its host container is enabled and its image can be pulled";

/// The status goes here, in memory, while the disk cannot take it.
pub fn spare_status(container: &str) -> HostPath {
    HostPath::in_memory(container, STATUS)
}

/// What the last pass recorded, with its times judged against the clock.
pub fn recorded_status(container: &str, host: &dyn HostView, now: Timestamp) -> Status {
    let directory = HostPath::of_container(container);
    let read = |path: HostPath| format::decode::<Status>(host.file(&path).bytes());
    let recorded = read(spare_status(container)).or_else(|| read(directory.join(STATUS)));
    let mut status = recorded.unwrap_or_else(|| {
        let mut status = Status::default();
        let cause = "the agent has recorded nothing here yet";

        status.report(
            State::Waiting,
            &Code::NoStatus.at(&directory, cause, START_THE_AGENT),
        );
        status
    });
    for finding in expired_since(&status, now) {
        status.report(State::Degraded, &finding);
    }
    status
}
