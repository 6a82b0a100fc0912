//! `hybridctl node retire` on the real API server, with only the rights that the manual lists.

mod losses;
mod pods;
mod rights;
mod runs;
mod stage;
mod volumes;

use crate::control_plane::ControlPlane;
use crate::programs::run as sh;
use crate::users::grant_documented_roles;
use stage::Stage;
use std::panic::{AssertUnwindSafe, catch_unwind};

pub fn run() {
    let plane = ControlPlane::start();
    grant_documented_roles(&plane.machine);
    sh("kubectl create serviceaccount default");
    let mut failed = Vec::new();
    let all = [
        volumes::CASES,
        losses::CASES,
        pods::CASES,
        runs::CASES,
        rights::CASES,
    ];
    for (title, case) in all.concat() {
        println!("{title}");
        if catch_unwind(AssertUnwindSafe(|| case(&Stage::set(&plane)))).is_err() {
            failed.push(title);
        }
    }
    assert!(failed.is_empty(), "{failed:#?}");
}
