//! The binary cache saves work, and never changes a result.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use claret_cache::KernelCache;
use claret_opencl::{Context, Device};

use crate::{build, contexts, ramp, run_ramp};

/// Builds and checks ramps in a new context, so that nothing is found in memory.
fn check(like: &Context, directory: &Path, factors: &[u8]) {
    check_on(like.device().clone(), directory, factors);
}

fn check_on(mut device: Device, directory: &Path, factors: &[u8]) {
    device.cache_binaries = true;
    // Their probe would leave entries of its own.
    device.command_buffers = false;
    let context = Context::new(&device, Some(directory)).unwrap();
    let kernels: Vec<_> = factors.iter().map(|&factor| ramp("ramp", factor.into())).collect();
    for (program, factor) in build(&context, &Vec::from_iter(&kernels)).iter().zip(factors) {
        assert_eq!(run_ramp(&context, program), [1, factor + 1, 2 * factor + 1]);
    }
}

fn entries(directory: &Path) -> Vec<(PathBuf, SystemTime)> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let mut entries: Vec<_> =
        paths.map(|p| (p.clone(), p.metadata().unwrap().modified().unwrap())).collect();
    entries.sort();
    entries
}

#[test]
fn any_kernel_of_a_batch_is_found_again() {
    for context in contexts() {
        let parent = tempfile::tempdir().unwrap();
        let directory = &parent.path().join("new/cache");
        check(context, directory, &[2, 3, 4]);
        let written = entries(directory);
        assert!(written.len() > 3);
        check(context, directory, &[4, 2]);
        assert_eq!(entries(directory), written);
        #[cfg(unix)]
        for path in [directory, &written[0].0] {
            assert_eq!(std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077, 0);
        }
    }
}

#[test]
fn damaged_entries_are_replaced() {
    let damages: [fn(&mut Vec<u8>); 3] = [
        Vec::clear,
        |bytes| *bytes.last_mut().unwrap() ^= 1,
        // Spares the small entries, so that they lead to a binary that is cut short.
        |bytes| bytes.truncate(100),
    ];
    for context in contexts() {
        let directory = tempfile::tempdir().unwrap();
        check(context, directory.path(), &[2, 3]);
        for damage in damages {
            for (path, _) in entries(directory.path()) {
                let mut bytes = fs::read(&path).unwrap();
                damage(&mut bytes);
                fs::write(path, bytes).unwrap();
            }
            let damaged = entries(directory.path());
            check(context, directory.path(), &[2, 3]);
            assert_ne!(entries(directory.path()), damaged);
        }
    }
}

#[test]
fn an_unusable_directory_is_tolerated() {
    for context in contexts() {
        let file = tempfile::NamedTempFile::new().unwrap();
        check(context, &file.path().join("cache"), &[2]);
    }
}

#[test]
fn another_drivers_entries_are_not_used() {
    for context in contexts() {
        let directory = tempfile::tempdir().unwrap();
        check(context, directory.path(), &[2]);
        let old = entries(directory.path());
        let mut upgraded = context.device().clone();
        upgraded.driver += ".1";
        check_on(upgraded, directory.path(), &[2]);
        assert_eq!(entries(directory.path()).len(), 2 * old.len());
    }
}

#[test]
fn the_least_recently_used_entries_make_room() {
    let days_ago = |days: u64| SystemTime::now() - Duration::from_hours(24 * days);
    for context in contexts() {
        let directory = tempfile::tempdir().unwrap();
        let directory = directory.path();
        check(context, directory, &[2]);
        let in_use = entries(directory);
        for (path, _) in &in_use {
            fs::File::open(path).unwrap().set_modified(days_ago(9)).unwrap();
        }
        // They are holes, and take no room on the disk.
        let large = [("notes", 8), ("old.claret-cache", 7), ("new.claret-cache", 6)];
        for (name, age) in large {
            let file = fs::File::create(directory.join(name)).unwrap();
            file.set_len(KernelCache::LIMIT / 2).unwrap();
            file.set_modified(days_ago(age)).unwrap();
        }
        check(context, directory, &[2, 3]);
        assert_eq!(large.map(|(name, _)| directory.join(name).exists()), [true, false, true]);
        assert!(in_use.iter().all(|(path, _)| path.exists()));
        assert!(KernelCache::at(directory).usage().unwrap().bytes <= KernelCache::LIMIT);
    }
}

#[cfg(target_os = "linux")]
mod processes {
    use std::os::unix::fs::{MetadataExt, PermissionsExt};
    use std::os::unix::process::ExitStatusExt;
    use std::process::{Child, Command, Stdio};

    use cl3::error_codes::CL_INVALID_BINARY;
    use rustix::process::{Resource, Rlimit, setrlimit};

    use super::*;

    const FACTORS: [u8; 3] = [2, 3, 4];

    /// Starts a shell that runs `setup`, and then [`user`] on the cache in `directory`.
    fn start(setup: &str, directory: &Path) -> Child {
        let line = format!("{setup}; exec \"$0\" --exact --ignored cache::processes::user");
        let mut shell = Command::new("sh");
        shell.args(["-c", &line]).arg(std::env::current_exe().unwrap());
        shell.env("FOLDER", directory).stdout(Stdio::null()).spawn().unwrap()
    }

    #[test]
    #[ignore = "the other tests start it"]
    #[allow(unsafe_code)]
    fn user() {
        let directory = PathBuf::from(std::env::var_os("FOLDER").unwrap());
        let largest_file = std::env::var("LARGEST_FILE").ok().map(|limit| limit.parse().unwrap());
        let action = std::env::var_os("FATAL").map_or(libc::SIG_IGN, |_| libc::SIG_DFL);
        let refuses_binaries = std::env::var_os("REFUSE_BINARIES").is_some();
        claret_faults::driver().faults.hook = Some(Box::new(move |call| {
            // The driver has written its own, larger files by the time it is asked for the binary.
            if call == "clGetProgramInfo" && largest_file.is_some() {
                setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
                let limit = Rlimit { current: largest_file, maximum: largest_file };
                setrlimit(Resource::Fsize, limit).unwrap();
                // SAFETY: neither action runs any code. They replace the driver's own handler.
                unsafe { libc::signal(libc::SIGXFSZ, action) };
            }
            (refuses_binaries && call == "clCreateProgramWithBinary").then_some(CL_INVALID_BINARY)
        }));
        check(&contexts()[0], &directory, &FACTORS);
    }

    #[test]
    fn eight_fill_one_cache_while_it_is_being_cleared() {
        let Some(context) = contexts().first() else { return };
        let directory = tempfile::tempdir().unwrap();
        let cache = KernelCache::at(directory.path());
        for is_cleared in [true, false] {
            for mut user in [(); 8].map(|()| start(":", cache.folder())) {
                while is_cleared && user.try_wait().unwrap().is_none() {
                    cache.clear().unwrap();
                    std::thread::sleep(Duration::from_millis(20));
                }
                assert!(user.wait().unwrap().success());
            }
            check(context, cache.folder(), &FACTORS);
        }
        // A binary, and for each kernel an entry that leads to it.
        assert_eq!(entries(cache.folder()).len(), 1 + FACTORS.len());
    }

    /// A limit on the size of files stops the write of the binary at its last byte: with a signal
    /// that kills the process or, if that is ignored, with an error, as a full disk does.
    #[test]
    fn a_writer_is_killed_or_finds_the_disk_full() {
        let Some(context) = contexts().first() else { return };
        let directory = tempfile::tempdir().unwrap();
        let cache = KernelCache::at(directory.path());
        let sizes = || entries(cache.folder()).into_iter().map(|it| it.0.metadata().unwrap().len());
        check(context, cache.folder(), &FACTORS);
        let limit = sizes().max().unwrap() - 1;
        let limited = |setup| {
            cache.clear().unwrap();
            start(&format!("{setup}; export LARGEST_FILE={limit}"), cache.folder()).wait().unwrap()
        };

        assert!(limited(":").success());
        assert!(sizes().all(|size| size < limit));
        check(context, cache.folder(), &FACTORS);

        assert_eq!(limited("export FATAL=1").signal(), Some(libc::SIGXFSZ));
        assert_eq!(Vec::from_iter(sizes()), [limit]);
        check(context, cache.folder(), &FACTORS);
        cache.clear().unwrap();
        assert_eq!(sizes().count(), 0);
    }

    #[test]
    fn a_binary_that_the_driver_refuses_is_built_again() {
        let Some(context) = contexts().first() else { return };
        let directory = tempfile::tempdir().unwrap();
        check(context, directory.path(), &FACTORS);
        let before = entries(directory.path());
        assert!(start("export REFUSE_BINARIES=1", directory.path()).wait().unwrap().success());
        assert_ne!(entries(directory.path()), before);
    }

    #[test]
    fn a_read_only_cache_is_read() {
        let Some(context) = contexts().first() else { return };
        let directory = tempfile::tempdir().unwrap();
        let set_mode = |mode| fs::set_permissions(&directory, PermissionsExt::from_mode(mode));
        check(context, directory.path(), &FACTORS[..2]);
        let before = entries(directory.path());
        set_mode(0o500).unwrap();
        // Permissions bind root only without this capability.
        let setup = "[ $(id -u) != 0 ] || exec setpriv --bounding-set -dac_override \
                     \"$0\" --exact --ignored cache::processes::user";
        let status = start(setup, directory.path()).wait().unwrap();
        set_mode(0o700).unwrap();
        assert!(status.success());
        assert_eq!(entries(directory.path()), before);
    }

    #[test]
    fn what_others_could_have_planted_is_replaced() {
        let plants: [fn(&Path); 3] = [
            |path| fs::set_permissions(path, PermissionsExt::from_mode(0o666)).unwrap(),
            |path| {
                let elsewhere = path.parent().unwrap().with_file_name(path.file_name().unwrap());
                fs::rename(path, &elsewhere).unwrap();
                std::os::unix::fs::symlink(elsewhere, path).unwrap();
            },
            |path| {
                fs::remove_file(path).unwrap();
                assert!(Command::new("mkfifo").arg(path).status().unwrap().success());
            },
        ];
        let Some(context) = contexts().first() else { return };
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("cache");
        let user = parent.path().metadata().unwrap().uid();
        check(context, &directory, &[2]);
        let give_away: fn(&Path) = |path| std::os::unix::fs::chown(path, Some(1), None).unwrap();
        for plant in plants.into_iter().chain((user == 0).then_some(give_away)) {
            for (path, _) in &entries(&directory) {
                plant(path);
            }
            check(context, &directory, &[2]);
            for (path, _) in entries(&directory) {
                let file = path.symlink_metadata().unwrap();
                assert_eq!((file.is_file(), file.mode() & 0o777, file.uid()), (true, 0o600, user));
            }
        }
    }
}
