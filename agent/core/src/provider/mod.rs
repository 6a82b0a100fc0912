//! The two sources of AWS credentials, SSM and IAM Roles Anywhere.

pub mod claim;
pub mod helper;
pub mod roles_anywhere;
pub mod ssm;
pub mod tpm;
