//! What the operator has asked of a roll-out.

use super::waves::Limit;
use crate::cluster::stamp::Stamp;
use crate::drain;
use crate::plan::steps::Allowed;

pub struct Terms<'a> {
    pub allowed: &'a Allowed,
    pub limit: Limit,
    pub drain: drain::Terms,
    pub stamp: Stamp,
}
