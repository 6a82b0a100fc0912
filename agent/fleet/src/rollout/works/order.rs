//! What a roll-out asks of the drivers, of AWS and of Vault. None of them decides anything.

use crate::file::{Placement, Size};
use crate::machine::mark::Mark;
use crate::machine::vm::Vm;
use hybrid_core::secret::Secret;
use serde_json::Value;

#[derive(Clone)]
pub enum Order {
    Driver(DriverCall),
    Credential(CredentialCall),
}

#[derive(Clone)]
pub enum DriverCall {
    /// To the vCenter with this address.
    Vsphere(String, Box<VmCall>),
    /// A command, with its verb and the node's name at its end, and its standard input.
    Command(Vec<String>, Secret<Value>),
}

#[derive(Clone)]
pub enum CredentialCall {
    /// Gets this node a credential, and makes the guestinfo of its new VM.
    Admit(String, Admission),
    /// Those that were made for this node.
    ListActivations(String),
    DeleteActivation(String),
    /// An `mi-` ID.
    Deregister(String),
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "it is only passed in a box")]
pub enum VmCall {
    ReadTemplate(Placement),
    /// By an instance UUID.
    Find(String),
    /// Under this name, with its mark from the start, and off.
    Clone(Placement, String, Mark),
    Configure(Vm, Box<Configuration>),
    /// Writes the mark. If that says that the VM has joined, it erases the guestinfo at once.
    Mark(Vm, Mark),
    PowerOn(Vm),
    /// Asks the guest, and does not wait.
    ShutDown(Vm),
    PowerOff(Vm),
    /// Cuts the power for a moment.
    Reset(Vm),
    Rename(Vm, String),
    Destroy(Vm),
}

#[derive(Clone)]
pub struct Configuration {
    pub placement: Placement,
    pub size: Size,
    pub macs: Vec<String>,
    pub guestinfo: Secret,
    pub mark: Mark,
}

#[derive(Clone, PartialEq)]
pub enum Admission {
    /// The file's pair, or its activation, which must still be usable.
    OfFile,
    /// A new activation for this IAM role.
    Activation(String),
    /// A new token from Vault.
    Token,
    /// The same, or with no `VAULT_TOKEN` the file's. No VM has been made that could have spent that.
    AnyToken,
}
