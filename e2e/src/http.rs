//! Just enough HTTP/1.1 for stand-ins that must be able to hang, hang up and refuse early.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub target: String,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    pub body: Vec<u8>,
}

impl Request {
    /// Leaves the body unread.
    pub fn read_head(stream: &mut impl Read) -> Option<Self> {
        let mut head = Vec::new();
        let mut chunk = [0; 4096];
        loop {
            let count = stream.read(&mut chunk).ok().filter(|count| *count > 0)?;
            head.extend(&chunk[..count]);
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut parsed = httparse::Request::new(&mut headers);
            if let httparse::Status::Complete(length) = parsed.parse(&head).ok()? {
                let header = |h: &httparse::Header| {
                    (
                        h.name.to_lowercase(),
                        String::from_utf8_lossy(h.value).into(),
                    )
                };
                return Some(Self {
                    method: parsed.method?.into(),
                    target: parsed.path?.into(),
                    headers: parsed.headers.iter().map(header).collect(),
                    body: head[length..].into(),
                });
            }
        }
    }

    pub fn read_body(mut self, stream: &mut impl Read) -> Option<Self> {
        if self.header("transfer-encoding") == "chunked" {
            let start = io::Cursor::new(std::mem::take(&mut self.body));
            let mut rest = io::BufReader::new(start.chain(stream));
            loop {
                let mut line = String::new();
                rest.read_line(&mut line).ok()?;
                let mut chunk = vec![0; usize::from_str_radix(line.trim(), 16).ok()? + 2];
                rest.read_exact(&mut chunk).ok()?;
                match chunk.strip_suffix(b"\r\n")? {
                    [] => return Some(self),
                    data => self.body.extend(data),
                }
            }
        }
        let have = self.body.len();
        self.body.resize(self.length().max(have), 0);
        stream.read_exact(&mut self.body[have..]).ok()?;
        Some(self)
    }

    pub fn length(&self) -> usize {
        self.header("content-length").parse().unwrap_or(0)
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap_or_default()
    }

    pub fn query(&self) -> BTreeMap<String, String> {
        let query = self.target.split_once('?').map_or("", |(_, query)| query);
        url::form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect()
    }
}

#[derive(Clone, Debug)]
pub struct Response {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl Response {
    pub fn text(status: u16, body: impl Into<String>) -> Self {
        Self {
            status,
            headers: Vec::new(),
            body: body.into(),
        }
    }

    pub fn json(status: u16, body: serde_json::Value) -> Self {
        Self::text(status, body.to_string()).with("content-type", "application/json")
    }

    pub fn with(mut self, name: &'static str, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    pub fn send(&self, stream: &mut impl Write) {
        let mut head = format!("HTTP/1.1 {} \r\nconnection: close\r\n", self.status);
        for (name, value) in &self.headers {
            head += &format!("{name}: {value}\r\n");
        }
        let whole = format!(
            "{head}content-length: {}\r\n\r\n{}",
            self.body.len(),
            self.body
        );
        let _ = stream
            .write_all(whole.as_bytes())
            .and_then(|()| stream.flush());
    }
}

/// Sends one request, and reads the status and body of its answer.
pub fn call(
    mut stream: impl Read + Write,
    method: &str,
    target: &str,
    headers: &[(&str, &str)],
    body: &str,
) -> io::Result<(u16, String)> {
    let headers: String = headers
        .iter()
        .map(|(name, value)| format!("{name}: {value}\r\n"))
        .collect();
    let length = body.len();
    let request =
        format!("{method} {target} HTTP/1.1\r\n{headers}content-length: {length}\r\n\r\n{body}");
    let mut reply = String::new();
    // A server may answer and hang up before it has read the whole request.
    let _ = stream.write_all(request.as_bytes());
    let _ = stream.read_to_string(&mut reply);
    let (head, body) = reply
        .split_once("\r\n\r\n")
        .ok_or(io::ErrorKind::UnexpectedEof)?;
    let status = head
        .split(' ')
        .nth(1)
        .and_then(|status| status.parse().ok());
    Ok((status.ok_or(io::ErrorKind::InvalidData)?, body.into()))
}

/// Says nothing until the client gives up.
pub fn hang(stream: &mut impl Read) {
    let _ = io::copy(stream, &mut io::sink());
}

/// Serves each connection on its own thread, until dropped.
pub struct Server {
    stopped: Arc<AtomicBool>,
    wake: Box<dyn Fn() + Send + Sync>,
}

impl Server {
    /// `wake` must make a blocked `accept` return.
    pub fn start<S: Send + 'static>(
        accept: impl Fn() -> io::Result<S> + Send + 'static,
        wake: impl Fn() + Send + Sync + 'static,
        serve: impl Fn(S) + Send + Clone + 'static,
    ) -> Self {
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = stopped.clone();
        std::thread::spawn(move || {
            while let (Ok(stream), false) = (accept(), flag.load(Ordering::SeqCst)) {
                let serve = serve.clone();
                std::thread::spawn(move || serve(stream));
            }
        });
        let wake = Box::new(wake);
        Self { stopped, wake }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        (self.wake)();
    }
}

/// Passes each side's bytes to the other, until one of them ends.
pub fn splice(one: &std::net::TcpStream, other: &std::net::TcpStream) {
    let pump = |mut from: &std::net::TcpStream, mut to: &std::net::TcpStream| {
        let _ = std::io::copy(&mut from, &mut to);
        let _ = to.shutdown(std::net::Shutdown::Both);
    };
    std::thread::scope(|scope| {
        scope.spawn(|| pump(one, other));
        pump(other, one);
    });
}
