//! The least that any agent could do: `floor SOCKET REQUEST...` sends each request, and reads its answer.
//! It uses no crate, so that the benchmark can link it statically, as the agent is.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

fn main() -> std::io::Result<()> {
    let arguments = Vec::from_iter(std::env::args());
    for request in &arguments[2..] {
        let (mut stream, mut answer) = (UnixStream::connect(&arguments[1])?, Vec::new());
        stream.write_all(request.as_bytes())?;
        stream.read_to_end(&mut answer)?;
        assert!(answer.starts_with(b"HTTP/1.1 2"));
    }
    Ok(())
}
