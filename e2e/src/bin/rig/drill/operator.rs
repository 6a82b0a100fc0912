//! Someone with a git repository and a shell, who types only what `docs/recipes.md` shows.

use crate::control_plane::AWS_OF_OPERATOR;
use crate::programs::{command, put, work};
use hybrid_e2e::estate::Ran;
use hybrid_e2e::manual::{documented, transcript, unseen};

const PAGE: &str = "recipes.md";
const FOLDER: &str = "platform";

pub struct Operator {
    /// The page's names for servers and places, each with the rig's.
    pub names: Vec<(&'static str, String)>,
    environment: Vec<(&'static str, String)>,
    /// Lines that the page shows and no command printed. They are gathered, since the drill takes minutes.
    pub untrue: Vec<String>,
}

impl Operator {
    pub fn new(
        names: Vec<(&'static str, String)>,
        environment: Vec<(&'static str, String)>,
    ) -> Self {
        std::fs::create_dir(work(FOLDER)).unwrap();
        let operator = Self {
            names,
            environment,
            untrue: Vec::new(),
        };
        operator
            .run("git init -q; git config user.name drill; git config user.email drill@example.com")
            .expect(0, "");
        operator
    }

    pub fn run(&self, line: &str) -> Ran {
        let mut bash = command("bash -euo pipefail -c");
        bash.arg(format!(
            "PATH=$HYBRID_BIN_DIR:$PATH; {}",
            self.for_the_rig(line)
        ))
        .current_dir(work(FOLDER))
        .envs(AWS_OF_OPERATOR)
        .envs(self.environment.clone());
        Ran::of(bash.output().unwrap())
    }

    /// Commits the edits, and types the block that holds `marker`. Its last command must exit with `code`.
    #[track_caller]
    pub fn follow(&mut self, marker: &str, code: i32) -> String {
        self.run("git add -A; git diff --quiet --cached || git commit -qm Edit")
            .expect(0, "");
        let (steps, mut all) = (transcript(PAGE, marker), String::new());
        for (at, (line, shown)) in steps.iter().enumerate() {
            let ran = self.run(line);
            println!("$ {line}\n{}", ran.said.trim_end());
            let shown = self.for_the_rig(shown);
            self.untrue
                .extend(unseen(&shown, &ran.said).into_iter().map(String::from));
            all += &ran
                .expect(if at + 1 == steps.len() { code } else { 0 }, "")
                .said;
        }
        all
    }

    /// The page's block that holds `marker`, with `indent` before each line.
    pub fn block(&self, marker: &str, indent: &str) -> String {
        let text = self.for_the_rig(&documented(PAGE, marker));
        text.lines()
            .map(|line| format!("{indent}{line}\n"))
            .collect()
    }

    fn for_the_rig(&self, text: &str) -> String {
        self.names
            .iter()
            .fold(text.into(), |text, (shown, real)| text.replace(shown, real))
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(work(FOLDER).join(name)).unwrap()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        put(&format!("{FOLDER}/{name}"), content);
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{from}");
        self.write(name, self.read(name).replace(from, to));
    }
}
