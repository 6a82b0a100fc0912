//! Libraries quote a proxy's URL whole in their errors, so all output passes through here.

use std::ops::Range;

/// The text, with `***` for the password of each URL in it.
pub fn masked(text: &str) -> String {
    let (mut shown, mut previous) = (String::with_capacity(text.len()), "");
    for word in text.split_inclusive(|c: char| c.is_whitespace() || c == '"') {
        match password_in(word, previous.trim_end().ends_with("proxy")) {
            Some(password) => shown.extend([&word[..password.start], "***", &word[password.end..]]),
            None => shown.push_str(word),
        }
        if word != "\"" {
            previous = word;
        }
    }
    shown
}

fn password_in(word: &str, is_called_a_proxy: bool) -> Option<Range<usize>> {
    // A password may hold an `@` or a `/` that nobody has escaped.
    let (before, host) = word.rsplit_once('@')?;
    if host.starts_with("sha256:") || host.starts_with("sha512:") {
        return None;
    }
    let has_port = host
        .split(':')
        .skip(1)
        .any(|port| port.starts_with(|c: char| c.is_ascii_digit()));
    let login = match before.find("://") {
        Some(scheme_end) => scheme_end + "://".len(),
        // Without either sign, it may be a user's name in Kubernetes, such as oidc:ada@corp.example.
        None if has_port || is_called_a_proxy => 0,
        None => return None,
    };
    Some(login + before[login..].find(':')? + 1..before.len())
}

#[cfg(test)]
mod tests {
    use super::masked;

    #[test]
    fn only_passwords_go() {
        for (text, shown) in [
            ("via socks5h://u:p@ss/w:d@h.", "via socks5h://u:***@h."),
            ("\"http://u:p@h\",\"a@b\"", "\"http://u:***@h\",\"a@b\""),
            ("at u:p@[::1]:3128", "at u:***@[::1]:3128"),
            ("proxy u:pä@h uses", "proxy u:***@h uses"),
        ] {
            assert_eq!(masked(text), shown);
        }
        for text in [
            "registry.example:5000/agent:1@sha256:0123",
            "User \"oidc:ada@corp.example\" cannot list",
            "arn:aws:sts::111122223333:assumed-role/Admin/ada@corp.example",
            "ssh://git@host:22/a https://host:8200/v1 @ :@",
        ] {
            assert_eq!(masked(text), text);
        }
    }
}
