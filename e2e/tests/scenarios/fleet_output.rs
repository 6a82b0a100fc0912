//! What `render` does to the directory that it writes in.

use crate::folder::Folder;
use std::fs;

#[test]
fn a_first_render_destroys_no_file_of_the_operators() {
    for name in [
        "out/nodes/x.guestinfo",
        "out/images.txt",
        "out/guestinfo.json",
        "out/pools/general.toml",
    ] {
        let folder = Folder::new();
        fs::create_dir_all(folder.0.path().join(name).parent().unwrap()).unwrap();
        folder.write(name, "my own");
        let (code, output) = folder.render();
        assert!(code == 78 && output.contains(name), "{output}");
        assert_eq!(folder.read(name), "my own");
    }
}

#[test]
fn a_second_render_waits_for_the_first() {
    let folder = Folder::with("pools: {web: {nodes: ['web-[1-9]']}}");
    folder.write(
        "slow.yaml",
        folder
            .read("fleet.yaml")
            .replace("fleet/activation.secret", "pipe")
            .replace("web-", "old-"),
    );
    let (code, output) = folder.shell(
        "mkfifo pipe said
  hybridctl render slow.yaml --out out & first=$!
  exec 3>pipe
  hybridctl render fleet.yaml --out out 2>said 3>&- & second=$!
  exec 4<said
  read -r line <&4; echo $line
  cat fleet/activation.secret >&3; exec 3>&-
  wait $first; wait $second",
    );
    assert!(
        code == 0 && output.contains("waiting for another hybridctl"),
        "{output}"
    );
    let files = folder.output();
    assert!(
        files.len() == 9 * 3 + 3 && !files.keys().any(|name| name.contains("old-")),
        "{:?}",
        files.keys()
    );
}

#[test]
fn what_a_killed_run_left_is_removed_by_the_next() {
    let folder = Folder::rendered();
    let before = folder.output();
    folder.write(
        "slow.yaml",
        folder
            .read("fleet.yaml")
            .replace("fleet/pki/{node}.key", "pipe"),
    );
    let (_, left) = folder.shell("mkfifo pipe; hybridctl render slow.yaml --out out & exec 3>pipe; kill -KILL $!; wait $! || ls -A out");
    assert!(left.contains(".hybridctl-"), "{left}");
    folder.renders();
    assert!(!folder.shell("ls -A out").1.contains(".hybridctl-"));
    assert_eq!(folder.output(), before);
}

#[test]
fn adding_or_removing_a_node_changes_no_other() {
    let rendered = |names: &str| {
        let folder = Folder::with(&format!("pools:
  web:
    nodes: [{names}]
    network: {{nameServers: [10.0.0.2], interfaces: {{eth0: {{ipPool: {{ipStart: 10.0.0.11, ipEnd: 10.0.0.99, subnet: 10.0.0.0/24}}}}}}}}"));
        folder.renders();
        let mut files = folder.output();
        files.retain(|name, _| name.contains("web-2") || name.contains("web-5"));
        files
    };
    let few = rendered("web-5, web-2");
    assert_eq!(few.len(), 6);
    assert_eq!(rendered("'web-[1-9]'"), few);
}

#[test]
fn only_a_whole_render_begins_the_list_for_terraform() {
    let folder = Folder::new();
    for narrowing in ["--node db-01", "--pool general"] {
        assert_eq!(
            folder
                .run(&format!("render fleet.yaml --out out {narrowing}"))
                .0,
            0
        );
        let output = folder.output();
        assert!(
            output.contains_key("out/nodes/db-01.guestinfo")
                && !output.contains_key("out/guestinfo.json")
        );
    }
    folder.renders();
    assert!(folder.read("out/guestinfo.json").contains("db-02"));
}

#[test]
fn a_file_of_the_operators_in_the_output_is_not_deleted() {
    let folder = Folder::rendered();
    folder.write("out/nodes/notes.toml", "mine");
    assert_eq!(folder.render().0, 78);
    assert_eq!(folder.read("out/nodes/notes.toml"), "mine");
}
