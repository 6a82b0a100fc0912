//! What `render` keeps in its output folder.

pub const HEADER: &str = "# Written by `hybridctl render`, which replaces this file.\n";
pub const DIRECTORIES: [&str; 2] = [NODES, "pools"];
pub const LISTS: [&str; 2] = [GUESTINFO, IMAGES];
pub const NODES: &str = "nodes";
pub const GUESTINFO: &str = "guestinfo.json";
pub const IMAGES: &str = "images.txt";
