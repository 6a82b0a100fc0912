//! Settings as VMware's guestinfo carries them.

use crate::document::layers;
use crate::finding::{Code, Finding, Findings};
use crate::text;
use flate2::{Compression, read::GzEncoder};

/// What VMware documents for one value.
const SAFE_BYTES: usize = 64 << 10;

/// A warning if a guestinfo value of this many bytes may not reach the machine whole.
pub fn guestinfo_size(bytes: usize, place: &str) -> Option<Finding> {
    (bytes > SAFE_BYTES).then(|| {
        let cause = "as guestinfo this is past 64 KiB, which VMware may refuse or cut short";
        let remedy =
            "encode it as gzip+base64, or bake what is large into the OVA with `hybridctl ova`";
        Code::LargeGuestinfo.at(place, cause, remedy)
    })
}

/// `file` is a settings file, encoded or not.
pub(super) fn check(file: &[u8], origin: &str, findings: &mut Findings) {
    let is_encoded = layers::inside_base64(file).is_some();
    if is_encoded
        && str::from_utf8(file)
            .ok()
            .and_then(text::from_strict_base64)
            .is_none()
    {
        let cause = "this base64 is wrapped, unpadded, not plain ASCII or ends in a line break, and Bottlerocket stops the boot on each of those";
        let remedy = "encode it with `base64 -w0`, or on a Mac with `base64 | tr -d '\\n'`";
        findings.error(Code::BadEncoding.at(origin, cause, remedy));
    }
    let size = if is_encoded {
        file.len()
    } else {
        let packed = std::io::copy(
            &mut GzEncoder::new(file, Compression::default()),
            &mut std::io::sink(),
        );
        packed.map_or(0, |bytes| bytes.div_ceil(3) as usize * 4)
    };
    findings.add_all(guestinfo_size(size, origin));
}
