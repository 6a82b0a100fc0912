//! MIME archives, as Karpenter and Terraform write them.

use super::native::NO_SHELL;
use super::{Draft, command_line, gather};
use crate::finding::{Code, Finding};
use crate::text::{self, redacted};
use mailparse::ParsedMail;

const MAX_DEPTH: usize = 8;
/// With the next, this bounds what the parser allocates.
const MAX_BOUNDARIES: usize = 4000;
const MAX_LINES: usize = 250_000;

fn starts_with(bytes: &[u8], start: &str) -> bool {
    let head = bytes.get(..start.len());
    head.is_some_and(|head| head.eq_ignore_ascii_case(start.as_bytes()))
}

pub fn is_archive(bytes: &[u8]) -> bool {
    starts_with(bytes, "mime-version:") || starts_with(bytes, "content-type:")
}

fn limit(origin: &str, what: String) -> Finding {
    let cause = format!("this is past the limit of {what}");
    Code::Limit.at(origin, cause, "make the archive simpler")
}

fn too_deep(origin: &str) -> Finding {
    limit(origin, format!("{MAX_DEPTH} levels of MIME nesting"))
}

fn malformed(origin: &str, cause: &str, remedy: &str) -> Finding {
    Code::BadMime.at(origin, cause, remedy)
}

pub fn read(bytes: &[u8], origin: &str, depth: usize, draft: &mut Draft) -> Result<(), Finding> {
    let lines = || bytes.split(|byte| *byte == b'\n');
    let starting = |start| lines().filter(|line| starts_with(line, start)).count();
    if lines().count() > MAX_LINES || starting("--") > MAX_BOUNDARIES {
        return Err(limit(
            origin,
            format!("{MAX_BOUNDARIES} MIME parts or {MAX_LINES} lines"),
        ));
    }
    if starting("content-type: multipart/") > MAX_DEPTH {
        return Err(too_deep(origin));
    }
    let archive = mailparse::parse_mail(bytes).map_err(|_| {
        malformed(
            origin,
            "a MIME header is malformed, or the parts are nested too deeply",
            "start each header and boundary at the left margin",
        )
    })?;
    read_part(&archive, origin, depth, draft)
}

fn read_part(
    part: &ParsedMail,
    origin: &str,
    depth: usize,
    draft: &mut Draft,
) -> Result<(), Finding> {
    if depth > MAX_DEPTH {
        return Err(too_deep(origin));
    }
    let kind = part.ctype.mimetype.as_str();
    if kind.starts_with("multipart/") {
        check_boundaries(part, origin)?;
        for (inner, number) in part.subparts.iter().zip(1..) {
            let read = read_part(inner, &format!("{origin} part {number}"), depth + 1, draft);
            draft.findings.keep(read);
        }
        return Ok(());
    }
    // Without the blank line, a whole document would pass for headers and be lost.
    let usual = ["content-", "mime-", "x-", "merge-", "launch-"];
    let is_header = |key: &[u8]| usual.iter().any(|start| starts_with(key, start));
    if !part
        .headers
        .iter()
        .all(|header| is_header(header.get_key_raw()))
    {
        let remedy = "put an empty line between the headers and the content";
        return Err(malformed(
            origin,
            "content stands among this part's headers",
            remedy,
        ));
    }
    let body = part.get_body_raw().map_err(|_| {
        malformed(
            origin,
            "this part does not match its Content-Transfer-Encoding",
            "encode it again",
        )
    })?;
    let is_command = || text::decode(&body).is_some_and(|text| command_line::find(&text).is_some());
    let endings = [
        "/node.eks.aws",
        "/cloud-config",
        "/plain",
        "yaml",
        "/json",
        "gzip",
        "/octet-stream",
        "-not-multipart",
    ];
    if endings.iter().any(|ending| kind.ends_with(ending)) || is_command() {
        gather(&body, origin, depth + 1, draft);
    } else {
        let cause = format!(
            "nothing on Bottlerocket runs or reads a {} part",
            redacted(kind)
        );
        draft
            .unsupported
            .error(Code::Unsupported.at(origin, cause, NO_SHELL));
    }
    Ok(())
}

/// The parser passes over a missing boundary, and what it belonged to would be lost.
fn check_boundaries(part: &ParsedMail, origin: &str) -> Result<(), Finding> {
    let boundary = part.ctype.params.get("boundary").map_or("", String::as_str);
    let closing = format!("--{boundary}--");
    let mut lines = part
        .raw_bytes
        .split(|byte| *byte == b'\n')
        .map(<[u8]>::trim_ascii_end);
    let closed = lines.any(|line| line == closing.as_bytes());
    // Some tools end with a plain boundary. Every part before it is whole all the same.
    let opening = format!("\n--{boundary}");
    let closed = closed
        || part
            .raw_bytes
            .trim_ascii_end()
            .ends_with(opening.as_bytes());
    let preamble = part.get_body_raw().unwrap_or_default();
    let (cause, remedy) = if part.subparts.is_empty() || preamble.contains(&b':') {
        (
            "content stands before the first boundary",
            "put an empty line after the headers, then `--` and the boundary before each part",
        )
    } else if !closed {
        (
            "the archive is cut short",
            "end it with its boundary between two `--`",
        )
    } else if lines.any(|line| line.contains(&b':')) {
        (
            "content follows the closing boundary",
            "move the closing boundary to the end",
        )
    } else {
        return Ok(());
    };
    Err(malformed(origin, cause, remedy))
}
