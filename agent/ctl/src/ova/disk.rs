//! The disk, and the one partition of it that changes.

use super::tools::run;
use crate::{output, scratch::Scratch};
use anyhow::{Context, ensure};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;

const RAW: &str = "disk.raw";
const VMDK: &str = "disk.vmdk";
const PARTITION: &str = "private.ext4";
const USER_DATA: &str = "user-data.toml";
const PRIVATE_TYPE: &str = "440408bb-eb0b-4328-a6e5-a29038fad706";
const SECTOR: u64 = 512;

/// Expands a VMDK, and gives the bytes of its private partition if it has one.
pub fn open(vmdk: &Path, scratch: &Scratch) -> anyhow::Result<Option<Range<u64>>> {
    // A VMDK of the text kind would have qemu-img read whatever files it names.
    if !crate::files::read_up_to(vmdk, 4)?.starts_with(b"KDMV") {
        return Ok(None);
    }
    fs::rename(vmdk, scratch.path(VMDK))?;
    run(
        "qemu-img",
        &["convert", "-f", "vmdk", "-O", "raw", VMDK, RAW],
        scratch,
    )?;
    fs::rename(scratch.path(VMDK), vmdk)?;
    let Ok(disk) = gpt::GptConfig::new().open(scratch.path(RAW)) else {
        return Ok(None);
    };
    let mut partitions = disk.partitions().values();
    let private = partitions.find(|p| {
        p.part_type_guid.guid.to_string() == PRIVATE_TYPE || p.name == "BOTTLEROCKET-PRIVATE"
    });
    Ok(private.map(|p| {
        p.first_lba.saturating_mul(SECTOR)..p.last_lba.saturating_add(1).saturating_mul(SECTOR)
    }))
}

/// Works on a copy of the partition, so that no tool can touch another.
pub fn add_user_data(
    partition: Range<u64>,
    user_data: &str,
    scratch: &Scratch,
) -> anyhow::Result<()> {
    let length = partition.end.saturating_sub(partition.start);
    let mut disk = File::options()
        .read(true)
        .write(true)
        .open(scratch.path(RAW))?;
    disk.seek(SeekFrom::Start(partition.start))?;
    io::copy(
        &mut (&disk).take(length),
        &mut File::create(scratch.path(PARTITION))?,
    )?;

    let debugfs = |request: String| run("debugfs", &["-w", "-R", &request, PARTITION], scratch);
    if !debugfs(format!("cat {USER_DATA}"))?.is_empty() {
        output::note("      the base's own user-data.toml is replaced");
    }
    fs::write(scratch.path(USER_DATA), user_data)?;
    debugfs(format!("rm {USER_DATA}"))?;
    debugfs(format!("write {USER_DATA} {USER_DATA}"))?;
    debugfs(format!("set_inode_field {USER_DATA} mode 0100600"))?;
    // debugfs exits 0 whatever happens.
    ensure!(
        debugfs(format!("cat {USER_DATA}"))? == user_data.as_bytes(),
        "the private partition is full or damaged"
    );
    run("e2fsck", &["-fn", PARTITION], scratch).context("the private partition is damaged")?;

    disk.seek(SeekFrom::Start(partition.start))?;
    io::copy(
        &mut File::open(scratch.path(PARTITION))?.take(length),
        &mut disk,
    )?;
    Ok(())
}

pub fn close(vmdk: &Path, scratch: &Scratch) -> anyhow::Result<()> {
    fs::remove_file(vmdk)?;
    run(
        "qemu-img",
        &[
            "convert",
            "-f",
            "raw",
            "-O",
            "vmdk",
            "-o",
            "subformat=streamOptimized",
            RAW,
            VMDK,
        ],
        scratch,
    )?;
    fs::remove_file(scratch.path(RAW))?;
    Ok(fs::rename(scratch.path(VMDK), vmdk)?)
}
