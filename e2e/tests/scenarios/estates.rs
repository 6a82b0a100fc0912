//! The table of operators' files in `fixtures/cases/estates`.

use crate::folder::Folder;
use crate::support::*;
use hybrid_e2e::{fixture_path, ova::run, unbase64};

/// The text, and whatever its words hold in base64, with no line breaks in that.
pub fn unpacked(text: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !"+/=".contains(c));
    let inner = words
        .filter(|word| word.len() > 80)
        .filter_map(|word| String::from_utf8(unbase64(word)?).ok());
    inner.fold(text.into(), |all: String, inner| all + &unpacked(&inner))
}

pub fn copy_of(case: &str) -> Folder {
    let folder = Folder(tempfile::tempdir().unwrap());
    let from = fixture_path(&format!("cases/estates/{case}/."));
    run(folder.0.path(), &format!("cp -R {} .", from.display()));
    folder
}

#[test]
fn every_row_holds() {
    let (table, mut failures) = (fixture("cases/estates/expected.tsv"), Vec::new());
    for row in table.lines().skip(1) {
        let [case, command, exit, wanted, _] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let folder = copy_of(case);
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
