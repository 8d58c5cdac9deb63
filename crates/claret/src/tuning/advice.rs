//! Tells the owner of a GPU that the cost models were not fitted on, once, about tuning.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use claret_kernel::fingerprint;

use super::installed::installed_table;
use super::{Tuning, key};
use crate::Device;

/// Writes the note to standard error, if it is due.
pub(crate) fn advise_tuning(device: &Device) {
    let is_fitted = !device.is_gpu() || device.target().warp_group_mma;
    let Some(table) = Tuning::default_path().filter(|_| !is_fitted) else { return };
    if is_due(&table, device) {
        _ = writeln!(
            io::stderr(),
            "note: claret's default configs were not fitted on {}, so `claret tune MODEL` may \
             gain much there. This is said once.",
            device.name()
        );
    }
}

/// Whether `device` has neither configs in `table` nor a mark beside it, which it is now given.
/// Where no mark can be made the note is never due, or it would come with every session.
fn is_due(table: &Path, device: &Device) -> bool {
    let is_untuned = installed_table(table.into()).is_ok_and(|it| it.configs(device).is_empty());
    let marks = table.with_added_extension("advised");
    let mark = marks.join(format!("{:016x}", fingerprint(&key(device)) as u64));
    is_untuned && fs::create_dir_all(marks).is_ok() && fs::File::create_new(mark).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_due_once_and_never_where_that_cannot_be_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let device = Device::host().unwrap();
        let table = folder.path().join("new").join("tuning.json");
        assert_eq!([(); 2].map(|()| is_due(&table, &device)), [true, false]);

        let file = folder.path().join("file");
        fs::write(&file, "").unwrap();
        assert!(!is_due(&file.join("tuning.json"), &device));
    }
}
