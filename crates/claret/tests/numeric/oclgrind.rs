//! Runs the templates' tests again on Oclgrind, which sees races and stray accesses.

use std::path::Path;
use std::process::Command;

use rayon::prelude::*;

use crate::harness::{UNDER_OCLGRIND, skip};

/// Where Debian puts it.
const DRIVER: &str = "/usr/lib/oclgrind/liboclgrind-rt-icd.so";

/// Filters for the tests that run there.
const TESTS: [&str; 12] = [
    "attention::",
    "channels_last::",
    "contract::",
    "fusion::",
    "order::",
    "packed_picks",
    "recurrent::",
    "rows::",
    "suppression_within_classes",
    "sums_are_exact",
    "valid_boxes",
    "weights::",
];

/// Runs the tests that match `filter`, one at a time, in a process that has only Oclgrind.
fn check(filter: &str) {
    let folder = tempfile::tempdir().unwrap();
    let log = folder.path().join("log");
    std::fs::write(folder.path().join("oclgrind.icd"), DRIVER).unwrap();
    let run = Command::new(std::env::current_exe().unwrap())
        .args([filter, "--skip", "weights_with_many_configs", "--test-threads", "1"])
        .env(UNDER_OCLGRIND, "1")
        .env("CLARET_CACHE_DIR", folder.path())
        .env("OCL_ICD_VENDORS", folder.path())
        .env("OCLGRIND_LOG", &log)
        .envs([("OCLGRIND_DATA_RACES", "1"), ("OCLGRIND_LOCAL_MEM_SIZE", "131072")])
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(run.status.success(), "{printed}");
    assert!(printed.contains(filter), "no test is named {filter}: {printed}");
    // It exits with 0 whatever it finds.
    assert_eq!(std::fs::read_to_string(log).unwrap(), "");
}

#[test]
fn the_templates_have_no_races_and_stay_in_bounds() {
    if !Path::new(DRIVER).exists() {
        return skip("Oclgrind");
    }
    // It looks for races on one thread, so each core gets a process.
    let pool = rayon::ThreadPoolBuilder::new().build().unwrap();
    pool.install(|| TESTS.into_par_iter().with_max_len(1).for_each(check));
}
