//! The API server's socket, and the ways in which it fails.

use super::{Shared, World};
use crate::http::{self, Request, Response, Server};
use nix::sys::socket::{Shutdown, shutdown};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Mutex, Weak};

const BODY_LIMIT: usize = 2_097_152;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ApiFault {
    /// Takes requests and never answers.
    Hang,
    /// Refuses every PATCH, and echoes it.
    RefusePatches,
    /// Fails on each PATCH that has this text.
    RefusePatchesWith(&'static str),
    /// Carries a request out, then hangs up without an answer.
    LoseReplies,
    /// Answers a read of the settings with a body that never ends.
    EndlessReply,
    /// Answers 408 to every other one of this many commits.
    Starved(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Victim {
    Agent,
    Guard,
    /// It loses power, and boots again.
    Machine,
}

/// Kills the world's [`Victim`] when the API gets its request with this number, from 1.
#[derive(Clone, Copy, Debug)]
pub struct KillPoint {
    pub request: usize,
    /// Counts only requests that change something.
    pub writes_only: bool,
    pub carried_out: bool,
}

/// Each start makes a new socket inode, as the real server's does.
pub fn listen(world: &World, shared: Weak<Mutex<World>>) -> Server {
    let path = world.path("/run/api.sock");
    let _ = std::fs::remove_file(&path);
    let listener = Arc::new(UnixListener::bind(path).unwrap());
    let same = listener.clone();
    Server::start(
        move || listener.accept().map(|(stream, _)| stream),
        move || _ = shutdown(same.as_raw_fd(), Shutdown::Both),
        move |stream| _ = shared.upgrade().and_then(|shared| serve(stream, &shared)),
    )
}

fn serve(mut stream: UnixStream, shared: &Shared) -> Option<()> {
    let head = Request::read_head(&mut stream)?;
    if head.length() > BODY_LIMIT {
        Response::text(413, "JSON payload is larger than allowed").send(&mut stream);
        return None;
    }
    let request = head.read_body(&mut stream)?;
    let mut world = shared.lock().unwrap();
    world
        .requests
        .push(format!("{} {}", request.method, request.path()));
    let killed = world.kill_point.take_if(|point| {
        point.request -= usize::from(!point.writes_only || request.method != "GET");
        point.request == 0
    });
    if let Some(point) = killed {
        match world.victim {
            Victim::Agent => world.agent.kill(),
            Victim::Guard => world.guard.kill(),
            Victim::Machine => {
                point.carried_out.then(|| world.answer(&request));
                world.power_off();
                world.power_on().unwrap();
                return None;
            }
        }
        if !point.carried_out {
            return None;
        }
    }
    let response = match world.api_fault {
        Some(ApiFault::Hang) => {
            drop(world);
            http::hang(&mut stream);
            return None;
        }
        Some(ApiFault::EndlessReply) if request.path() == "/settings" => {
            drop(world);
            stream.write_all(b"HTTP/1.1 200 \r\n\r\n").ok()?;
            loop {
                stream.write_all(&[b' '; 1 << 16]).ok()?;
            }
        }
        Some(ApiFault::RefusePatches) if request.method == "PATCH" => {
            let echo = String::from_utf8_lossy(&request.body);
            Response::text(400, format!("Json deserialize error: invalid input {echo}"))
        }
        Some(ApiFault::RefusePatchesWith(text))
            if String::from_utf8_lossy(&request.body).contains(text) =>
        {
            Response::text(500, "Data store error")
        }
        Some(ApiFault::Starved(left @ 1..)) if request.path().starts_with("/tx/commit") => {
            world.api_fault = Some(ApiFault::Starved(left - 1));
            if left % 2 == 0 {
                Response::text(408, "")
            } else {
                world.answer(&request)
            }
        }
        Some(ApiFault::LoseReplies) if request.method != "GET" => {
            world.answer(&request);
            return None;
        }
        _ => world.answer(&request),
    };
    drop(world);
    response.send(&mut stream);
    Some(())
}
