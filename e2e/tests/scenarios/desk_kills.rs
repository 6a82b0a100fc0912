//! `hybridctl`, killed by strace before each system call with which it can change a file.

use crate::folder::Folder;
use std::collections::BTreeSet;

const CALLS: &str = "openat write ftruncate chmod fchmodat mkdir mkdirat rename renameat renameat2 link linkat symlink symlinkat unlink unlinkat rmdir";
const ISSUE: &str = "pki issue fleet.yaml --ca ca";

/// Runs the command on a fresh copy of `start` for each point, and hands over what the kill has left.
fn kill_at_each_step(start: &Folder, line: &str, mut judge: impl FnMut(&Folder)) {
    let mut kills = 0;
    for call in CALLS.split(' ') {
        for count in 1.. {
            let folder = start.copy();
            let (code, said) = folder.shell(&format!(
                "strace -o /dev/null -e 'inject=?{call}:signal=KILL:when={count}' hybridctl {line} || exit $?"
            ));
            if code == 0 {
                break;
            }
            assert_eq!(code, 128 + 9, "{said}");
            println!("killed before {call} number {count}");
            kills += 1;
            judge(&folder);
        }
    }
    assert!(kills > 15, "{kills}");
}

#[track_caller]
fn succeeds(folder: &Folder, script: &str) -> String {
    let (code, said) = folder.shell(script);
    assert_eq!(code, 0, "{script}: {said}");
    said
}

/// The example fleet in a repository, with no keys.
fn keyless() -> Folder {
    let folder = Folder::keyless();
    succeeds(
        &folder,
        "git init -q --template=; rm -r fleet/pki *.user-data.yaml",
    );
    folder
}

#[track_caller]
fn assert_keys_only_in(folder: &Folder, allowed: &[&str]) {
    let found = folder.shell("grep -rl 'PRIVATE KEY' .").1;
    assert!(found.lines().all(|name| allowed.contains(&name)), "{found}");
    assert_eq!(
        folder.shell("git grep --untracked -l 'PRIVATE KEY'"),
        (1, String::new())
    );
}

#[test]
#[ignore = "needs strace"]
fn a_killed_pki_init_leaves_a_ca_or_room_for_one() {
    kill_at_each_step(&keyless(), "pki init ca", |folder| {
        assert_keys_only_in(folder, &["./ca/ca.key"]);
        succeeds(
            folder,
            &format!("[ -e ca/ca.crt ] || hybridctl pki init ca; hybridctl {ISSUE}"),
        );
        assert_eq!(
            succeeds(folder, "LC_ALL=C ls -A ca"),
            ".gitignore\nca.crt\nca.key\nissued\n"
        );
    });
}

#[test]
#[ignore = "needs strace"]
fn a_killed_pki_issue_is_finished_by_the_next() {
    // It rotates the pair of db-01, whose key is a link, and makes the first of db-02.
    let start = keyless();
    succeeds(
        &start,
        &format!(
            "hybridctl pki init ca; mkdir pki safe; ln -s ../safe/one pki/db-01.key; hybridctl {ISSUE} --node db-01 --life 9d"
        ),
    );
    let line = format!("{ISSUE} --expiring 30d");
    kill_at_each_step(&start, &line, |folder| {
        assert_keys_only_in(folder, &["./ca/ca.key", "./safe/one", "./pki/db-02.key"]);
        succeeds(folder, &format!("hybridctl {line}; [ -L pki/db-01.key ]"));
        assert!(!folder.renders().contains("warning"));
    });
}

#[test]
#[ignore = "needs strace"]
fn a_killed_render_leaves_the_old_output_or_the_new() {
    let shown = |folder: &Folder| {
        folder.shell("cd out 2>/dev/null; shopt -s nullglob; cksum nodes/* pools/* guestinfo.json images.txt 2>/dev/null").1
    };
    for (is_first, narrowing) in [(true, ""), (false, ""), (false, " --pool general")] {
        let start = Folder::new();
        succeeds(
            &start,
            "git init -q --template=; mkdir out; echo mine > out/notes",
        );
        if !is_first {
            start.renders();
        }
        start.edit("web-02", "web-03");
        start.edit("registry.example/", "registry.example/new/");
        let (line, finished) = (
            format!("render fleet.yaml --out out{narrowing}"),
            start.copy(),
        );
        succeeds(&finished, &format!("hybridctl {line}"));
        let (old, new, mut seen) = (shown(&start), shown(&finished), BTreeSet::new());
        kill_at_each_step(&start, &line, |folder| {
            let left = shown(folder);
            assert!(left == old || left == new, "{left}");
            seen.insert(left);
            let visible = succeeds(folder, "git ls-files --others --exclude-standard out");
            assert!(
                !visible.contains("nodes") && !visible.contains("guestinfo"),
                "{visible}"
            );
            succeeds(folder, &format!("hybridctl {line}"));
            assert_eq!(folder.output(), finished.output());
        });
        assert_eq!(seen.len(), 2);
    }
}

#[test]
#[ignore = "needs strace"]
fn render_works_on_a_filesystem_that_cannot_link_or_exchange() {
    let folder = Folder::rendered();
    let before = folder.output();
    for fault in [
        "?symlink,symlinkat,?link,linkat:error=EPERM",
        "renameat2:error=EINVAL",
    ] {
        for narrowing in ["", "--node db-01"] {
            let render = format!("hybridctl render fleet.yaml --out out {narrowing}");
            succeeds(
                &folder,
                &format!("strace -o /dev/null -e 'inject={fault}' {render}"),
            );
            assert_eq!(folder.output(), before);
        }
    }
}
