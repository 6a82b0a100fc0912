use hybrid_core::aws_profile::{get, set, without_keys};

#[test]
fn an_edit_keeps_comments_other_profiles_and_indentation() {
    let file = "# ours\n[profile backup]\nregion = a\n[default]\n  region = b\n  s3 =\n    x = 1\n";
    assert_eq!(set(file, "region", Some("c")), file.replace("= b", "= c"));
    assert_eq!(
        set(file, "output", Some("json")),
        file.replace("[default]\n", "[default]\n  output = json\n")
    );
    assert_eq!(get(file, "region"), Some("b"));
}

#[test]
fn a_missing_default_profile_is_added() {
    assert_eq!(set("", "region", Some("c")), "[default]\nregion = c\n");
}

#[test]
fn blanking_leaves_nothing_unless_the_operator_has_a_profile() {
    let ours = "[default]\naws_access_key_id = A\naws_secret_access_key = B\n";
    assert_eq!(without_keys(ours).expose(), "");
    let theirs = "[backup]\naws_access_key_id = C\n";
    assert!(
        without_keys(&format!("{ours}{theirs}"))
            .expose()
            .ends_with(theirs)
    );
}

#[test]
fn a_sub_setting_is_not_the_profiles_own() {
    let file = "[default]\ns3 =\n  use_dualstack_endpoint = true\nregion = a\n";
    assert_eq!(get(file, "use_dualstack_endpoint"), None);
    assert_eq!(get(file, "region"), Some("a"));
}
