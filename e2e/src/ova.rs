//! An OVA with Bottlerocket's disk layout and nothing bootable on it.

use crate::run;
use aws_lc_rs::digest;
use gpt::partition_types::{LINUX_FS, Type};
use std::fs::{self, File};
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

const MIB: u64 = 1 << 20;
/// Names, and sizes in MiB, of all but the data partition.
const LAYOUT: [(&str, u64); 12] = [
    ("BIOS-BOOT", 4),
    ("EFI-SYSTEM", 5),
    ("BOTTLEROCKET-BOOT-A", 40),
    ("BOTTLEROCKET-ROOT-A", 920),
    ("BOTTLEROCKET-HASH-A", 10),
    ("BOTTLEROCKET-RESERVED-A", 25),
    ("EFI-BACKUP", 5),
    ("BOTTLEROCKET-BOOT-B", 40),
    ("BOTTLEROCKET-ROOT-B", 920),
    ("BOTTLEROCKET-HASH-B", 10),
    ("BOTTLEROCKET-RESERVED-B", 25),
    ("BOTTLEROCKET-PRIVATE", 41),
];
pub const PRIVATE: Range<u64> = 2005 * MIB..2046 * MIB;
pub const MEMBERS: [&str; 3] = ["node.ovf", "node.mf", "node.vmdk"];

pub fn manifest(directory: &Path) -> String {
    let line = |name: &str| {
        let (mut file, mut hash, mut chunk) = (
            File::open(directory.join(name)).unwrap(),
            digest::Context::new(&digest::SHA256),
            [0; 1 << 16],
        );
        while let count @ 1.. = file.read(&mut chunk).unwrap() {
            hash.update(&chunk[..count]);
        }
        format!("SHA256({name})= {}\n", hex::encode(hash.finish()))
    };
    line("node.ovf") + &line("node.vmdk")
}

pub fn pack(directory: &Path) {
    run(
        directory,
        &format!("tar --format=ustar -cf base.ova {}", MEMBERS.join(" ")),
    );
}

/// Makes `base.ova` and its `base.raw`. The data partition has `data_mib` that do not compress.
pub fn build(directory: &Path, data_mib: u64, edit_descriptor: impl Fn(String) -> String) {
    let raw = directory.join("base.raw");
    let disk = File::options()
        .read(true)
        .write(true)
        .create_new(true)
        .open(&raw)
        .unwrap();
    disk.set_len(PRIVATE.end + (data_mib + 1) * MIB).unwrap();
    let mut table = gpt::GptConfig::new().writable(true).create(&raw).unwrap();
    for (name, size) in LAYOUT.into_iter().chain([("BOTTLEROCKET-DATA", data_mib)]) {
        let kind = match name {
            "BOTTLEROCKET-PRIVATE" => Type {
                guid: "440408bb-eb0b-4328-a6e5-a29038fad706".parse().unwrap(),
                ..LINUX_FS
            },
            _ => LINUX_FS,
        };
        table
            .add_partition(name, size * MIB, kind, 0, Some(MIB / 512))
            .unwrap();
    }
    let mut noise = vec![0; MIB as usize];
    for partition in table.partitions().values() {
        let filled = if partition.name.ends_with("DATA") {
            data_mib
        } else {
            1
        };
        for at in (0..filled).map(|count| partition.first_lba * 512 + count * MIB) {
            fastrand::fill(&mut noise);
            disk.write_all_at(&noise, at).unwrap();
        }
    }
    table.write().unwrap();
    fs::create_dir(directory.join("private")).unwrap();
    fs::write(directory.join("private/bootconfig.data"), "kept").unwrap();
    run(
        directory,
        &format!(
            "mke2fs -qF -t ext4 -b 4096 -i 4096 -I 256 -d private -E nodiscard,offset={} base.raw 41M",
            PRIVATE.start
        ),
    );
    run(
        directory,
        "qemu-img convert -f raw -O vmdk -o subformat=streamOptimized base.raw node.vmdk",
    );
    let size = fs::metadata(directory.join("node.vmdk")).unwrap().len();
    let descriptor = crate::fixture("node.ovf").replace("SIZE", &size.to_string());
    fs::write(directory.join("node.ovf"), edit_descriptor(descriptor)).unwrap();
    fs::write(directory.join("node.mf"), manifest(directory)).unwrap();
    pack(directory);
}
