//! What each node says of itself, beside what the cluster says of it.

pub mod row;
pub mod table;
