//! Secrets on the operator's machine: what git stages, and what `hybridctl` prints.

use crate::desk::Desk;
use crate::enrollment::Enrolling;
use crate::folder::Folder;
use crate::ssm_commands::Account;
use crate::support::*;
use hybrid_e2e::cloud::{OPERATOR, SECRET_MARKER};

const ISSUE: &str = "hybridctl pki issue fleet.yaml --ca ca";
/// As SOPS writes a file of no known format.
const ENCRYPTED: &str =
    r#"{"data": "ENC[AES256_GCM,data:YQ==,iv:YQ==,tag:YQ==,type:str]", "sops": {}}"#;

/// Runs the script, and gives the files that `git add -A` then stages for the first time.
#[track_caller]
fn staged_after(folder: &Folder, script: &str) -> Vec<String> {
    let (code, said) = folder.shell(&format!(
        "git init -q; git add -A; git ls-files -z > .git/before; {script}"
    ));
    assert_eq!(code, 0, "{said}");
    let (before, all) = (
        folder.read(".git/before"),
        folder.shell("git add -A; git ls-files -z").1,
    );
    let is_new =
        |name: &&str| !before.split('\0').any(|old| old == *name) && !name.contains("/issued/");
    all.split_terminator('\0')
        .filter(is_new)
        .map(Into::into)
        .collect()
}

#[test]
fn git_stages_certificates_and_no_key_or_rendered_secret() {
    let script = format!("hybridctl pki init ca; {ISSUE}; hybridctl render fleet.yaml --out out");
    assert_eq!(
        staged_after(&Folder::keyless(), &script).join(" "),
        "ca/.gitignore ca/ca.crt out/.gitignore out/images.txt out/pools/database.toml out/pools/general.toml pki/.gitignore pki/db-01.crt pki/db-02.crt"
    );
}

#[test]
fn git_stages_no_token() {
    let site = Enrolling::new(&["db-01"]);
    assert_eq!(
        staged_after(&site.desk.folder, &Enrolling::command("")),
        ["tokens/.gitignore", "tokens/db-01.expiry"]
    );
}

#[test]
fn git_stages_no_activation_code_and_the_operators_own_rules_stay() {
    let Account {
        folder,
        endpoint: aws,
        ..
    } = Account::new();
    folder.write(".gitignore", "!*.secret\r\n*.log");
    let script = format!(
        "export AWS_ACCESS_KEY_ID={} AWS_SECRET_ACCESS_KEY={} AWS_ENDPOINT_URL=http://{} AWS_EC2_METADATA_DISABLED=true
        hybridctl activation create --region us-west-2 --cluster lab --role {ROLE} --limit 1 --code-file '#a [1]*.secret'
        touch a.log '#a 1.secret'",
        OPERATOR.0, OPERATOR.1, aws.address
    );
    assert_eq!(staged_after(&folder, &script), ["#a 1.secret"]);
    assert!(
        folder
            .read(".gitignore")
            .starts_with("!*.secret\r\n*.log\n")
    );
}

#[test]
fn encrypted_files_go_in_and_a_tracked_file_gets_no_plain_secret() {
    let folder = Folder::keyless();
    folder.write("encrypted", ENCRYPTED);
    staged_after(
        &folder,
        &format!("hybridctl pki init ca; {ISSUE}; cp pki/db-01.key .git/plain"),
    );
    let beside = "cp encrypted ca/ca.key.enc; cp encrypted pki/db-02.sops.key";
    assert_eq!(
        staged_after(&folder, beside),
        ["ca/ca.key.enc", "pki/db-02.sops.key"]
    );
    let in_place = "cp encrypted pki/db-01.key; hybridctl check fleet.yaml";
    assert_eq!(staged_after(&folder, in_place), ["pki/db-01.key"]);

    let rotate = format!("{ISSUE} --expiring 999d");
    let (code, said) = folder.shell(&format!("cp .git/plain pki/db-01.key; {rotate}"));
    assert!(
        code == 78 && said.contains("pki/db-01.key\n  git tracks this"),
        "{said}"
    );
    assert_eq!(folder.read("pki/db-01.key"), folder.read(".git/plain"));
    assert_eq!(
        folder
            .shell(&format!("git rm -qf --cached pki/db-01.key; {rotate}"))
            .0,
        0
    );
    assert_eq!(
        folder.shell("git add -A; git ls-files 'pki/db-0?.key'").1,
        ""
    );
}

#[test]
fn output_that_git_tracks_is_not_rendered_over() {
    let folder = Folder::rendered();
    let (code, said) =
        folder.shell("git init -q; git add -f out/nodes; hybridctl render fleet.yaml --out out");
    assert!(code == 78 && said.contains("git rm -r --cached"), "{said}");
}

#[test]
fn a_key_that_git_itself_encrypts_goes_in() {
    let folder = Folder::keyless();
    folder.write(
        ".gitattributes",
        "pki/*.key filter=git-crypt\nca/*.key filter=unset-crypt\n",
    );
    let script = format!(
        "git config filter.git-crypt.clean cksum; hybridctl pki init ca; {ISSUE}; git add -A; {ISSUE} --expiring 999d"
    );
    let mut staged = staged_after(&folder, &script);
    staged.retain(|name| name.ends_with(".key"));
    assert_eq!(staged, ["pki/db-01.key", "pki/db-02.key"]);
}

#[test]
fn a_proxys_password_is_never_printed() {
    let desk = Desk::new(&["web-01"], &[]);
    let kubeconfig: Value = desk.folder.read("kubeconfig").parse().unwrap();
    let hangs_up = hybrid_e2e::tls::Endpoint::listen("127.0.0.1:0", drop);
    for scheme in [
        "socks5h://",
        "socks4://",
        "SOCKS5://",
        "socks5://",
        "http://",
        "https://",
        "",
    ] {
        for password in [
            format!("{SECRET_MARKER}x"),
            format!("p@:{SECRET_MARKER}%2F"),
        ] {
            let url = format!("{scheme}user:{password}@{}", hangs_up.address);
            let mut proxied = kubeconfig.clone();
            proxied["clusters"][0]["cluster"]["proxy-url"] = url.as_str().into();
            desk.folder.write("proxied", proxied.to_string());
            for line in [
                format!("HTTPS_PROXY='{url}' hybridctl status fleet.yaml --kubeconfig kubeconfig"),
                "hybridctl status fleet.yaml --kubeconfig proxied".into(),
            ] {
                let (code, said) = desk.folder.shell(&line);
                assert!(code == 1 && !said.contains(SECRET_MARKER), "{said}");
            }
        }
    }
}
