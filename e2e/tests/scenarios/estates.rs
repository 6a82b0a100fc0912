//! The table of operators' files in `fixtures/cases/estates`.

use crate::folder::Folder;
use crate::support::*;

#[test]
fn every_row_holds() {
    let (table, mut failures) = (fixture("cases/estates/expected.tsv"), Vec::new());
    for row in table.lines().skip(1) {
        let [case, command, exit, wanted, _] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let folder = Folder::of_fixtures("cases/estates", &[case]);
        let (code, said) = folder.shell(command);
        let holds = code.to_string() == exit
            && match wanted
                .strip_prefix("in ")
                .and_then(|rest| rest.split_once(": "))
            {
                Some((file, text)) => unpacked(&folder.read(file)).contains(text),
                None => said.contains(wanted),
            };
        failures.extend((!holds).then(|| format!("{case}: {code}: {said}")));
    }
    assert_eq!((table.lines().count(), failures), (16, Vec::new()));
}
