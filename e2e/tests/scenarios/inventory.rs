//! Nodes from a CSV file.

use crate::folder::Folder;
use crate::support::*;

const CLEAN: &str =
    "name,role,rack,note\ndb-01,db,010,first\nweb-01,web,r2,\ndb-02,db,r3,\"a, b; c\"\n";

fn name_label(folder: &Folder) -> Value {
    folder.renders();
    folder.labels("db-01")[NAME].take()
}

fn with(csv: impl AsRef<[u8]>, keys: &str) -> Folder {
    let folder = Folder::with(&format!(
        "pools:\n  db:\n    inventory: {{file: cmdb.csv, where: {{role: db}}}}\n    {keys}\n"
    ));
    folder.write("cmdb.csv", csv);
    folder
}

#[test]
fn the_file_gives_the_same_nodes_however_it_was_saved() {
    let rendered = |csv: &[u8]| {
        let folder = with(
            csv,
            "labels: {rack: '{Rack}'}\n    settings: {motd: '{note}'}",
        );
        assert_eq!(
            folder.renders(),
            "out: 2 nodes in 1 pool\n",
            "{}",
            String::from_utf8_lossy(csv)
        );
        assert_eq!(folder.labels("db-01")["rack"], "010");
        assert_eq!(folder.settings("nodes/db-02")["motd"], "a, b; c");
        folder.output()
    };
    let between = |separator: &str| {
        CLEAN
            .replace(',', separator)
            .replace(&format!("a{separator} b"), "a, b")
    };
    let expected = rendered(CLEAN.as_bytes());
    for csv in [
        between(";"),
        between("\t"),
        between(" , "),
        format!("\u{feff}{}", between(";").replace('\n', "\r\n")),
        format!("sep=;\n{}", between(";")),
        CLEAN.replace('\n', "\r"),
        format!("Machines, by rack\n,,,\n\n{CLEAN}"),
        CLEAN.replace('\n', "\n\n,,,\n"),
        CLEAN.replace('\n', ",,\n"),
        CLEAN
            .replace("name,role,rack", "\"NAME\", Role\u{a0},RACK")
            .replace(",db,", ",DB,"),
        CLEAN.replace("db-02", "name,role,rack,note\ndb-02"),
        CLEAN.trim_end().into(),
        between(", ").replace("r2, ", "r2, 19\" wide"),
    ] {
        assert_eq!(rendered(csv.as_bytes()), expected, "{csv}");
    }
    assert_eq!(rendered(&utf16(&between("\t"))), expected);
}

#[test]
fn an_unclear_file_is_refused_with_its_line() {
    for (csv, saying) in [
        (
            CLEAN.replace("name", "host"),
            "no row has a cell that says `name`",
        ),
        (
            CLEAN.replace("first", "first, or not"),
            "line 2\n  this row has more cells",
        ),
        (CLEAN.replace("c\"", "c"), "line 4\n  a quote is not closed"),
        (
            CLEAN.replace("first", "\"first").replace("r2,", "r2,\""),
            "seems to swallow a row",
        ),
        (
            CLEAN.replace("first", "\"").replace("r2,", "r2,\""),
            "seems to swallow a row",
        ),
        (
            CLEAN
                .replace("note", "note,")
                .replace("db-01,", "db-01,big,"),
            "more cells",
        ),
        (format!("Name,Q3 export\n{CLEAN}"), "a header too"),
        (CLEAN.replace("db-02", "db-01"), "also at cmdb.csv line 2"),
        (CLEAN.replace("db-02", "DB 02"), "line 4"),
        (CLEAN.replace("db-02", ""), "line 4"),
        (
            CLEAN.replace(",010,first", ""),
            "ends before the column `rack`",
        ),
        (CLEAN.replace("note", "Rack"), "two columns `rack`"),
        (CLEAN.replace("rack", "racks"), "did you mean `racks`"),
        (CLEAN.replace("role", "kind"), "no column `role`"),
        (
            String::from_iter((0..50_001).map(|n| format!("n{n},db\n"))).replacen(
                "n0",
                "name,role\nn0",
                1,
            ),
            "50,000 nodes",
        ),
    ] {
        with(csv, "labels: {rack: '{rack}'}").refuses(saying);
    }
    with(b"PK\x03\x04\xff", "").refuses("save its sheet as CSV");
}

#[test]
fn a_cell_that_is_not_utf_8_matters_only_if_it_is_used() {
    let csv = b"name,role,town\ndb-01,db,K\xf6ln\npc-01,B\xfcro,Bonn\n";
    with(csv, "").renders();
    assert!(
        with(csv, "settings: {motd: '{town}'}")
            .refuses("CSV UTF-8")
            .contains("cmdb.csv line 2")
    );
    with(b"name,role\ndb-01,db\ndb-02,db\xa0\n", "").refuses("cmdb.csv line 3");
    let by_town = with(csv, "");
    by_town.edit("role: db", "town: Köln");
    by_town.refuses("CSV UTF-8");
}

#[test]
fn each_tools_export_gives_its_names() {
    for csv in [
        "VM,Powerstate,Host,role\r\nDB-01,poweredOn,esx-1,db\r\n",
        "#TYPE Selected.VMware.VimAutomation.ViCore.Impl.V1.VM.UniversalVirtualMachineImpl\r\n\"Name\",\"role\",\"Notes\"\r\n\"db-01\",\"db\",\"Owner: a, b, c\r\nDays: 1, 2, 3\"\r\n",
        "Name,Status,Role,Hostname,ID\ndb-01,Active,db,other,7\n",
        "Servers (10.20.0.0/24)\nip address,ip state,hostname,role\n10.20.0.11,Used,db-01,db\n",
        "\"host_name\",\"role\",\"support_group.name\"\n\"db-01\",\"db\",\"a\"\n",
    ] {
        assert_eq!(name_label(&with(csv, "")), "db-01", "{csv}");
    }
    let chosen = with("Name,Asset tag,role\nFirst database,db-01,db\n", "");
    chosen.refuses("`first database` cannot be a name");
    chosen.edit("where:", "nameColumn: asset TAG, where:");
    assert_eq!(name_label(&chosen), "db-01");
    chosen.edit("asset TAG", "tag");
    chosen.refuses("no row has a cell that says `tag`");
}

#[test]
fn a_bad_column_is_one_finding_and_a_site_matches_in_any_case() {
    let csv =
        |name: &str| String::from_iter((1..=305).map(|n| format!("{name}{n},db,FRA,R {n}\n")));
    let with_sites = |name, keys: &str| {
        with(
            format!("name,role,site,rack\n{}", csv(name)),
            &format!("site: '{{site}}'\n    {keys}\nsites: {{fra: {{labels: {{zone: a}}}}}}"),
        )
    };
    let folder = with_sites("db-", "");
    folder.renders();
    assert_eq!(folder.labels("db-7")["zone"], "a");
    for (name, keys) in [
        ("db-", "labels: {rack: '{rack}'}"),
        ("db-", "kubelet: {flags: ['--node-labels=a={rack}']}"),
        ("db ", ""),
    ] {
        let said = with_sites(name, keys).refuses("cmdb.csv lines 2, 3, 4, 5, 6 and 300 more");
        assert_eq!(said.matches("error[").count(), 1, "{said}");
    }
    assert!(
        !with_sites("db-", "labels: {a: 'b c', at: '{site}'}")
            .refuses("305 nodes")
            .contains("cmdb.csv")
    );
}

#[test]
fn a_cell_stays_text_wherever_it_lands() {
    let with_cell = |cell: &str, keys| {
        with(
            format!(
                "name,role,cell\ndb-01,db,\"{}\"\n",
                cell.replace('"', "\"\"")
            ),
            keys,
        )
    };
    for cell in [
        "{node} {role} ${HOME}",
        "a\": {b: [c]} # d",
        "{fromEnv: HOME}",
        "null",
        "1e3",
        "a\n---\nagent: {}",
    ] {
        let folder = with_cell(
            cell,
            "write_files: [{path: /etc/a, content: '{cell}'}]\n    settings: {motd: {cell}}",
        );
        folder.renders();
        let settings = folder.settings("nodes/db-01");
        assert_eq!(settings["motd"], cell);
        let user_data = folder.user_data("nodes/db-01");
        let native: Value = user_data.lines().last().unwrap().parse().unwrap();
        assert_eq!(native["write_files"][0]["content"], cell);
    }
    for (cell, keys, saying) in [
        ("a,b=c", "labels: {a: '{cell}'}", "labels.a"),
        (
            "a,b=c",
            "kubelet: {flags: ['--node-labels=a={cell}']}",
            "more than one value",
        ),
        (
            "a --max-pods=1",
            "kubelet: {flags: ['--node-labels=a={cell}']}",
            "more than one value",
        ),
        (
            "a",
            "registryMirror: {endpoint: 'https://a.example', username: a, password: 'x{s3cr3tmarker}'}",
            "no column of the inventory",
        ),
        (
            "../x",
            "caBundleFiles: ['fleet/{cell}']",
            "lead out of that directory",
        ),
    ] {
        with_cell(cell, keys).refuses(saying);
    }
}

#[test]
fn a_name_in_both_the_list_and_the_inventory_is_one_node() {
    let folder = with(
        CLEAN,
        "labels: {rack: '{rack}'}\n    nodes: {db-01: {labels: {a: b}}, extra: {labels: {rack: none}}}",
    );
    assert_eq!(folder.renders(), "out: 3 nodes in 1 pool\n");
    assert_eq!(
        [
            &folder.labels("db-01")["rack"],
            &folder.labels("db-01")["a"]
        ],
        ["010", "b"]
    );
    folder.edit("{rack: none}", "{}");
    folder.refuses("needs the node's row");
}

#[test]
fn a_row_that_only_looks_like_a_match_is_pointed_out() {
    for role in ["db.", "ｄｂ", "d\u{200b}b"] {
        let output = with(CLEAN.replace("db,r3", &format!("{role},r3")), "").renders();
        assert!(
            output.contains("cmdb.csv line 4") && output.contains("only looks like `db`"),
            "{output}"
        );
    }
}

#[test]
fn braces_in_a_proxys_password_show_in_no_message() {
    with(
        CLEAN,
        "proxy: {url: 'http://a:x{s3cr3tmarker}@proxy.example'}",
    )
    .refuses("no column");
}

#[test]
fn a_node_is_named_though_its_name_is_part_of_the_place() {
    let folder = with(
        "name,role,pods\nkube,db,many\nother,db,9\n",
        "kubelet: {config: {maxPods: '{pods}'}}",
    );
    folder.refuses("(node kube)");
}

#[test]
fn check_names_the_rows_that_no_pool_takes() {
    let (_, said) = with(CLEAN, "").run("check fleet.yaml");
    assert!(
        said.contains("no pool takes 1 row of the inventory: web-01\n"),
        "{said}"
    );
}

#[test]
fn an_inventory_that_gives_a_pool_no_node_is_refused_and_the_output_stays() {
    let folder = with(CLEAN, "nodes: [db-09]");
    folder.renders();
    let before = folder.output();
    for csv in [
        "name,role\n",
        "name,role\n,\n\n",
        &CLEAN.replace(",db,", ",database,"),
    ] {
        folder.write("cmdb.csv", csv);
        folder.refuses("gives this pool no node");
        for line in [
            "render fleet.yaml --out out --node db-09",
            "status fleet.yaml",
            "plan fleet.yaml",
            "apply fleet.yaml --yes",
            "pki issue fleet.yaml --ca ca",
        ] {
            let (code, said) = folder.run(line);
            assert!(
                code == 78 && said.contains("gives this pool no node"),
                "{line}: {said}"
            );
        }
        assert_eq!(folder.output(), before);
    }
}

#[test]
fn one_of_several_roles_that_no_row_has_is_pointed_out() {
    let folder = with(CLEAN, "");
    folder.edit("role: db", "role: [db, www]");
    assert!(folder.renders().contains("no row of cmdb.csv has `www`"));
}
