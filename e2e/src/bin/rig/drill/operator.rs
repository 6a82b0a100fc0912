//! Someone with a folder and a shell, who types only what `docs/recipes.md` shows.

use crate::control_plane::AWS_OF_OPERATOR;
use crate::programs::{command, put, work};
use hybrid_e2e::estate::Ran;
use hybrid_e2e::manual::{transcript, unseen};

pub const PAGE: &str = "recipes.md";

#[derive(Default)]
pub struct Operator {
    /// Lines that the page shows and no command printed. They are gathered, since the drill takes minutes.
    pub untrue: Vec<String>,
}

impl Operator {
    pub fn run(&self, line: &str) -> Ran {
        let mut bash = command("bash -euo pipefail -c");
        bash.arg(format!("PATH=$HYBRID_BIN_DIR:$PATH; {line}"))
            .envs(AWS_OF_OPERATOR);
        Ran::of(bash.output().unwrap())
    }

    /// Types the block that holds `marker`. Gives what the commands printed, of which the last must exit with `code`.
    #[track_caller]
    pub fn follow(&mut self, marker: &str, code: i32) -> String {
        let (steps, mut all) = (transcript(PAGE, marker), String::new());
        for (at, (line, shown)) in steps.iter().enumerate() {
            let ran = self.run(line);
            let lines = ran
                .said
                .lines()
                .filter(|line| !line.ends_with("its guard") && !line.ends_with("on trial"));
            println!("$ {line}\n{}", Vec::from_iter(lines).join("\n"));
            self.untrue
                .extend(unseen(shown, &ran.said).into_iter().map(String::from));
            all += &ran
                .expect(if at + 1 == steps.len() { code } else { 0 }, "")
                .said;
        }
        all
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(work(name)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, name: &str, from: &str, to: &str) {
        assert!(self.read(name).contains(from), "{from}");
        put(name, self.read(name).replace(from, to));
    }
}
