//! The two sources of AWS credentials, SSM and IAM Roles Anywhere.

pub(crate) mod claim;
pub mod helper;
pub mod roles_anywhere;
pub mod ssm;
pub mod tpm;

// Released paths.
pub use crate::aws::profile as aws_files;
pub use crate::pki;
pub use crate::spec::activation;
