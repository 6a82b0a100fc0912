//! What each node says of itself, beside what the cluster says of it.

pub mod diagnosis;
pub mod row;
pub mod table;
