//! `hybridctl ova`, on a disk with the real layout.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::ova::{self, MEMBERS, PRIVATE};
use hybrid_e2e::run;
use std::fs;

/// What `all` has and `base` lacks.
fn lacking(all: &Value, base: &Value) -> Value {
    let Value::Object(table) = all else {
        return all.clone();
    };
    let differing = table.iter().filter(|(key, value)| base[key] != **value);
    differing
        .map(|(key, value)| (key.clone(), lacking(value, &base[key])))
        .collect()
}

#[test]
#[ignore = "needs qemu-img and e2fsprogs"]
fn a_baked_disk_and_guestinfo_boot_a_node_that_joins() {
    let folder = Folder::rendered();
    let here = folder.0.path();
    ova::build(here, 1, |descriptor| descriptor);
    let without_size = |text: String| {
        text.replace(
            &fs::metadata(here.join("node.vmdk"))
                .unwrap()
                .len()
                .to_string(),
            "",
        )
    };
    let descriptor = without_size(folder.read("node.ovf"));
    // The second is baked from the first, whose settings it replaces.
    for (base, pool, node) in [
        ("base", "general", "web-01"),
        ("general", "database", "db-01"),
    ] {
        let (code, output) = folder.run(&format!(
            "ova {base}.ova --settings out/pools/{pool}.toml --out {pool}.ova"
        ));
        assert!(code == 0 && output.contains("[5/5]"), "{output}");
        assert!(
            run(here, &format!("tar -xvf {pool}.ova"))
                .lines()
                .eq(MEMBERS)
        );
        assert_eq!(folder.read("node.mf"), ova::manifest(here));
        assert_eq!(without_size(folder.read("node.ovf")), descriptor);
        assert!(run(here, "qemu-img info node.vmdk").contains("streamOptimized"));
        run(here, "qemu-img convert -O raw node.vmdk new.raw");
        run(here, &format!("cmp -n {} base.raw new.raw", PRIVATE.start));
        run(here, &format!("cmp -i {} base.raw new.raw", PRIVATE.end));
        let read = |name: &str| {
            run(
                here,
                &format!("debugfs -R 'cat {name}' new.raw?offset={}", PRIVATE.start),
            )
        };
        assert_eq!(read("bootconfig.data"), "kept");

        let baked = read("user-data.toml");
        let guestinfo =
            hybrid_e2e::unbase64(&folder.read(&format!("out/nodes/{node}.guestinfo"))).unwrap();
        folder.boot(&[&baked, &hybrid_e2e::gunzip(&guestinfo)], node);
        let rest = lacking(
            &folder.settings(&format!("nodes/{node}")),
            &folder.settings(&format!("pools/{pool}")),
        );
        assert!(
            rest["kubernetes"]["api-server"].is_null()
                && rest["host-containers"]["hybrid-setup"]["source"].is_null()
        );
        folder.boot(&[&baked, &SettingsFile(rest).to_toml()], node);
    }
}

#[test]
#[ignore = "needs qemu-img and e2fsprogs"]
fn a_damaged_base_is_refused_and_leaves_nothing() {
    let folder = Folder::rendered();
    let here = folder.0.path();
    ova::build(here, 1, |descriptor| descriptor);
    fs::create_dir(here.join("new")).unwrap();
    let refused = |saying: &str| {
        let (code, output) =
            folder.run("ova base.ova --settings out/pools/general.toml --out new/a.ova");
        assert!(code == 78 && output.contains(saying), "{output}");
        assert_eq!(fs::read_dir(here.join("new")).unwrap().count(), 0);
    };
    run(here, "truncate -s 1M base.ova");
    refused("bad-ova");
    run(
        here,
        "qemu-img create -f vmdk -o subformat=streamOptimized node.vmdk 8M",
    );
    ova::pack(here);
    refused("node.vmdk does not match the manifest");
    fs::write(here.join("node.mf"), ova::manifest(here)).unwrap();
    ova::pack(here);
    refused("no disk in it has");
}

#[test]
fn settings_with_a_secret_are_refused() {
    let folder = Folder::rendered();
    for (file, key) in [
        ("out/nodes/web-01.toml", "control.user-data"),
        ("out/nodes/db-01.toml", "container-registry.credentials"),
        ("iam-roles-anywhere.toml", "hybrid-setup.user-data"),
        ("nodeconfig-ssm.toml", "hybrid-setup.user-data"),
    ] {
        let (code, output) = folder.run(&format!("ova base.ova --settings {file} --out a.ova"));
        assert!(
            code == 78 && output.contains("secret-in-ova") && output.contains(key),
            "{output}"
        );
    }
}

#[test]
fn the_output_may_not_be_the_settings() {
    let folder = Folder::rendered();
    let before = folder.read("out/pools/general.toml");
    let (code, output) =
        folder.run("ova base.ova --settings out/pools/general.toml --out ./out/pools/general.toml");
    assert!(code == 78 && output.contains("bad-path"), "{output}");
    assert_eq!(folder.read("out/pools/general.toml"), before);
}

#[test]
#[ignore = "needs qemu-img and e2fsprogs"]
fn a_hang_up_leaves_no_scratch_directory() {
    let folder = Folder::rendered();
    ova::build(folder.0.path(), 16, |descriptor| descriptor);
    let (_, output) = folder.shell(
        "mkdir new; mkfifo said
  hybridctl ova base.ova --settings out/pools/general.toml --out new/a.ova 2>said &
  exec 3<said; grep -q 2/5 <&3; kill -HUP $!; cat <&3; wait $! || echo left: $(ls -A new).",
    );
    assert!(
        output.contains("interrupted") && output.contains("left: ."),
        "{output}"
    );
}

#[test]
fn an_encoded_file_or_a_urls_token_is_a_secret_too() {
    let file = format!(
        "write_files: [{{path: /etc/a, encoding: b64, content: {}}}]",
        base64("password=a")
    );
    let url = json!({"updates": {"targets-base-url": "https://a.example/?sig=a"}});
    for (settings, key) in [
        (
            SettingsFile::ssm().with_user_data(file),
            "hybrid-setup.user-data",
        ),
        (SettingsFile::ssm().with(url), "targets-base-url"),
    ] {
        let folder = Folder::new();
        folder.write("s.toml", settings.to_toml());
        let (code, output) = folder.run("ova base.ova --settings s.toml --out a.ova");
        let is_it = |line: &str| line.contains("secret-in-ova") && line.contains(key);
        assert!(code == 78 && output.lines().any(is_it), "{output}");
    }
}
