//! The two sources of AWS credentials, SSM and IAM Roles Anywhere, and the files that each involves.

pub mod activation;
pub mod aws_files;
pub mod helper;
pub mod pki;
pub mod roles_anywhere;
pub mod ssm;
