//! Just enough of the shell to find one command among lines that change nothing.

/// Commands that only print or wait.
const HARMLESS: [&str; 7] = ["echo", "printf", "logger", "date", "sleep", "true", ":"];
const HARMLESS_OPERATORS: [&str; 4] = [">&2", "2>&1", "$(date)", "$(hostname)"];

/// A line, with those that continue it.
#[derive(derive_more::Constructor)]
pub struct Statement<'a> {
    pub text: &'a str,
    /// It has a redirection, a substitution or a second command.
    pub has_operator: bool,
}

impl<'a> Statement<'a> {
    pub fn first_of(script: &'a str) -> Self {
        let (mut quote, mut has_operator, mut skip_to) = (None, false, 0);
        for (at, character) in script.char_indices() {
            let rest = &script[at..];
            let line = || rest.split('\n').next().unwrap_or(rest);
            let harmless = || {
                HARMLESS_OPERATORS
                    .iter()
                    .find(|operator| rest.starts_with(**operator))
            };
            match (quote, character) {
                _ if at < skip_to => {}
                (Some(open), _) if open == character => quote = None,
                (Some('\''), _) => {}
                // Blanks after a continuation's backslash are invisible, and never meant.
                (_, '\\') => {
                    let after = rest[1..].trim_start_matches([' ', '\t']);
                    let blanks = if after.starts_with('\n') {
                        rest.len() - after.len() - 1
                    } else {
                        0
                    };
                    skip_to = at + blanks + 2;
                }
                _ if harmless().is_some() => {
                    skip_to = at + harmless().map_or(0, |operator| operator.len())
                }
                _ if character == '`' || rest.starts_with("$(") => has_operator = true,
                (Some(_), _) => {}
                (None, '\'' | '"') => quote = Some(character),
                (None, '#') if at == 0 || script[..at].ends_with([' ', '\t']) => {
                    skip_to = at + line().len()
                }
                (None, ';' | '&' | '|' | '<' | '>') => has_operator = true,
                (None, '\n') => return Self::new(&script[..=at], has_operator),
                (None, _) => {}
            }
        }
        Self::new(script, has_operator || quote.is_some())
    }

    pub fn program(&self) -> &'a str {
        self.text.split_whitespace().next().unwrap_or_default()
    }

    pub fn is_harmless(&self) -> bool {
        let text = self.text.trim();
        text.is_empty()
            || text.starts_with('#')
            || text.starts_with("set -")
            || (!self.has_operator
                && (text.starts_with("set +") || HARMLESS.contains(&self.program())))
    }
}

pub fn statements(mut script: &str) -> impl Iterator<Item = Statement<'_>> {
    std::iter::from_fn(move || {
        let statement = Statement::first_of(script);
        script = &script[statement.text.len()..];
        (!statement.text.is_empty()).then_some(statement)
    })
}
