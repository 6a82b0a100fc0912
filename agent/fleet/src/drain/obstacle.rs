//! What refuses a drain or holds it up, and what the operator can do about it.

use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    NoController {
        pod: String,
    },
    EmptyDir {
        pod: String,
        name: String,
    },
    TiedVolume {
        volume: String,
    },
    /// The node is not Ready, and nobody has said that it is off.
    MayStillRun {
        pod: String,
    },
    NotDead,
    Uncordoned,
    Trial,
    Refused {
        pod: String,
        why: String,
    },
    Stopping {
        pod: String,
    },
    Attached {
        volume: String,
    },
    /// The cluster gave no answer, or an error.
    Unseen {
        why: String,
    },
}

impl Obstacle {
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::NoController { .. } | Self::EmptyDir { .. } => {
                "save what you need from those pods, and give --delete-local-data"
            }
            Self::TiedVolume { .. } => {
                "move the volume's data, or give --delete-local-data with this node's name after the fleet file"
            }
            Self::MayStillRun { .. } => "bring the node back, or power its VM off and give --dead",
            Self::NotDead => {
                "leave out --dead; if you have just powered the VM off, wait until the Node is NotReady"
            }
            Self::Uncordoned => "find out who wants the node in use",
            Self::Trial => "give a longer --timeout, or --dead if the VM is off",
            Self::Refused { .. } => "mend what refuses the eviction, or give a longer --timeout",
            Self::Stopping { .. } => "see why the pod does not stop, or give a longer --timeout",
            Self::Attached { .. } => {
                "see `kubectl get volumeattachments` and the CSI driver's log, or give a longer --timeout"
            }
            Self::Unseen { .. } => "wait until the cluster answers",
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoController { pod } => {
                write!(f, "{pod} has no controller, so nothing would replace it")
            }
            Self::EmptyDir { pod, name } => {
                write!(f, "{pod} would lose the files in its emptyDir {name}")
            }
            Self::TiedVolume { volume } => {
                write!(f, "the PersistentVolume {volume} would be lost with the VM")
            }
            Self::MayStillRun { pod } => {
                write!(f, "the Node is NotReady, and may still be running {pod}")
            }
            Self::NotDead => f.write_str("the Node is Ready, so its VM is not off"),
            Self::Uncordoned => f.write_str("someone else has uncordoned the Node"),
            Self::Trial => f.write_str("an update is on trial"),
            Self::Refused { pod, why } => write!(f, "{pod} cannot be evicted: {why}"),
            Self::Stopping { pod } => write!(f, "{pod} has not stopped yet"),
            Self::Attached { volume } => write!(f, "the volume {volume} is still attached"),
            Self::Unseen { why } => f.write_str(why),
        }
    }
}
