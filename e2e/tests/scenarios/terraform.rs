//! The Terraform module. Nothing here can plan it, so this holds the arguments that keep pods' volumes safe.

use regex_lite::Regex;

/// The VM's resource, without comments and with single blanks.
fn resource() -> String {
    let path = hybrid_e2e::repository().join("settings-examples/terraform/main.tf");
    let module = std::fs::read_to_string(path).unwrap();
    let (_, rest) = module
        .split_once("\nresource \"vsphere_virtual_machine\"")
        .unwrap();
    let (body, _) = rest.split_once("\n}\n").unwrap();
    Regex::new(r"(#.*|\s)+")
        .unwrap()
        .replace_all(body, " ")
        .into()
}

#[test]
fn an_apply_detaches_no_volume_and_destroys_no_vm() {
    let resource = resource();
    let (arguments, lifecycle) = resource.split_once(" lifecycle { ").unwrap();
    // With no controller in its care, the provider would not see the volumes, and would delete them with the VM.
    for argument in [
        " enable_disk_uuid = true ",
        " scsi_controller_count = 1 ",
        " scsi_type = \"pvscsi\" ",
    ] {
        assert!(arguments.contains(argument), "{argument}");
    }
    assert!(lifecycle.contains("prevent_destroy = true "));
    let ignored = Regex::new(r"ignore_changes = \[(.*?)\]")
        .unwrap()
        .captures(lifecycle)
        .unwrap();
    let ignored = Vec::from_iter(ignored[1].split(',').map(str::trim));
    for attribute in ["disk", "extra_config", "clone", "enable_disk_uuid"] {
        assert!(ignored.contains(&attribute), "{attribute}");
    }
}
