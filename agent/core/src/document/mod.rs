//! Users' files as trees of values that know their place, whatever the syntax and encoding.

pub mod layers;
pub mod toml;
pub mod tree;
pub mod yaml;
