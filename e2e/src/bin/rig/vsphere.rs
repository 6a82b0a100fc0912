//! The `hybridctl` and `govc` commands of `docs/by-hand.md`, against vcsim.

use crate::programs::{command, daemon, put, run as sh, work};
use hybrid_e2e::manual::{documented, transcript};

const GOVC: &str = "env GOVC_URL=https://user:pass@127.0.0.1:8989/sdk GOVC_INSECURE=1 GOVC_DATASTORE=LocalDS_0 \
    GOVC_RESOURCE_POOL=/DC0/host/DC0_C0/Resources GOVC_NETWORK=DC0_DVPG0";

/// As `bottlerocket.ova`.
pub fn build_ova() {
    // vcsim knows no NVMe controller.
    hybrid_e2e::ova::build(&work(""), 1, |descriptor| {
        descriptor
            .replace("vmware.nvme.controller", "VirtualSCSI")
            .replace(">20<", ">6<")
    });
    sh("mv base.ova bottlerocket.ova");
}

pub fn run() {
    hybrid_e2e::copy_examples(&work(""));
    put("fleet.yaml", documented("by-hand.md", "defaults:"));
    sh("cp fleet/lab.json fleet/activation.secret .");
    build_ova();
    daemon("vcsim", &mut command("vcsim -l 127.0.0.1:8989"));
    hybrid_e2e::poll(|| std::net::TcpStream::connect("127.0.0.1:8989").ok()).expect("vcsim starts");

    let blocks = [
        documented("by-hand.md", "hybridctl ova"),
        documented("vsphere.md", "govc import.ova").replace("bottlerocket.ova", "general.ova"),
        documented("by-hand.md", "govc vm.clone"),
    ];
    put(
        "steps.sh",
        format!(
            "PATH=$HYBRID_BIN_DIR:$PATH\n{}\n{}",
            transcript("by-hand.md", "$ hybridctl render")[1].0,
            blocks.concat()
        ),
    );
    print!("{}", sh(&format!("{GOVC} bash -euo pipefail steps.sh")));
    for node in ["web-01", "web-02"] {
        let info = sh(&format!("{GOVC} govc vm.info -e {node}"));
        let guestinfo =
            std::fs::read_to_string(work(&format!("rendered/nodes/{node}.guestinfo"))).unwrap();
        assert!(
            [&guestinfo, "gzip+base64", "poweredOn"]
                .iter()
                .all(|text| info.contains(text)),
            "{info}"
        );
    }
}
