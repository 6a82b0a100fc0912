//! What refuses a drain or holds it up, and what the operator can do about it.

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Obstacle {
    #[display("{_0} has no controller, so nothing would replace it")]
    NoController(String),
    #[display("{_0} would lose the files in its emptyDir {_1}")]
    EmptyDir(String, String),
    #[display("the PersistentVolume {_0} would be lost with the VM")]
    TiedVolume(String),
    #[display("the Node is NotReady, and may still be running {_0}")]
    MayStillRun(String),
    #[display("the Node is Ready, so its VM is not off")]
    NotDead,
    #[display("someone else has uncordoned the Node")]
    Uncordoned,
    #[display("an update is on trial")]
    Trial,
    #[display("{_0} cannot be evicted: {_1}")]
    Refused(String, String),
    #[display("{_0} has not stopped yet")]
    Stopping(String),
    #[display("the volume {_0} is still attached")]
    Attached(String),
    /// The cluster gave no answer, or this error.
    Unseen(String),
}

impl Obstacle {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoController(..) | Self::EmptyDir(..) => {
                "save what you need from those pods, and give --delete-local-data"
            }
            Self::TiedVolume(..) => {
                "move the volume's data, or give --delete-local-data with this node's name after the fleet file"
            }
            Self::MayStillRun(..) => "bring the node back, or power its VM off and give --dead",
            Self::NotDead => {
                "leave out --dead; if you have just powered the VM off, wait until the Node is NotReady"
            }
            Self::Uncordoned => "find out who wants the node in use",
            Self::Trial => "give a longer --timeout, or --dead if the VM is off",
            Self::Refused(..) => "mend what refuses the eviction, or give a longer --timeout",
            Self::Stopping(..) => "see why the pod does not stop, or give a longer --timeout",
            Self::Attached(..) => {
                "see `kubectl get volumeattachments` and the CSI driver's log, or give a longer --timeout"
            }
            Self::Unseen(..) => "wait until the cluster answers",
        }
    }
}
