//! Chooses a libcupti: the one that the program has loaded, else the one that it would load, else the toolkit's.
//!
//! The order matters beyond finding one. If the program later loads a libcupti of the same major version, it gets ours.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use kerntap_trace::{Finding, Machine, Note, NoteId, Trust, variables};

use super::library::Cupti;
use crate::launcher::doctor;
use crate::os;

/// Under `site-packages`. CUDA 13's wheels share one folder for each major version.
const WHEEL_FOLDERS: [&str; 2] = ["nvidia/cu*/lib", "torch/lib"];
/// Under a Python installation or environment.
const PACKAGE_FOLDERS: [&str; 3] =
    ["lib/python3*/site-packages", "lib/python3*/dist-packages", "local/lib/python3*/dist-packages"];
/// Under a toolkit or a conda environment. JetPack 4 to 6 have `targets/aarch64-linux`, and 7 `targets/sbsa-linux`.
const TOOLKIT_FOLDERS: [&str; 4] = ["extras/CUPTI/lib64", "lib64", "lib", "targets/*/lib"];
/// Most sonames have the major version alone. Those of CUDA 10 and 11 have the minor too.
const OLD_SONAMES: [&str; 10] = ["11.8", "11.7", "11.6", "11.5", "11.4", "11.3", "11.2", "11.1", "11.0", "10.2"];

pub fn load(choice: Option<&OsStr>, driver_version: Option<u32>) -> Result<Cupti, Note> {
    let variable = variables::CUPTI;
    let (why, remedy) = match choice {
        Some(none) if none == "none" => (format!("{variable} is set to none"), format!("unset {variable}")),
        Some(path) => match try_loading(path.as_ref(), &format!("{variable} points to it")) {
            Ok(cupti) => return Ok(cupti),
            Err(error) => (format!("{variable} cannot be loaded: {error}"), format!("unset {variable}")),
        },
        None => match search(driver_version.map(|version| version / 1000)) {
            Ok(cupti) => return Ok(cupti),
            Err(why) => (why, format!("{}, or set {variable} to the path of one", installation(driver_version))),
        },
    };
    Err(Note::new(NoteId::NoCupti, format!("{why}\ntry: {remedy}")))
}

/// libcupti opens the libraries for counters by name alone, and in pip's wheels they are on no search path.
pub fn load_counter_libraries(cupti: &Cupti) {
    let name = cupti.path.file_name().unwrap_or_default();
    let by_name = || os::loaded_libraries().into_iter().find(|path| path.file_name() == Some(name));
    let Some(library) = Some(cupti.path.clone()).filter(|path| path.is_absolute()).or_else(by_name) else { return };
    let beside = [library.canonicalize().unwrap_or_default(), library];
    for helper in ["libnvperf_host.so", "libnvperf_target.so"] {
        let path = beside
            .iter()
            .map(|library| library.with_file_name(helper))
            .find(|path| path.is_absolute() && check_trust(path).is_ok() && path.is_file());
        // SAFETY: they are parts of CUPTI, and are never unloaded.
        std::mem::forget(path.map(|path| unsafe { libloading::Library::new(path) }));
    }
}

fn installation(driver_version: Option<u32>) -> String {
    match driver_version.map(|version| (version / 1000, version % 1000 / 10)) {
        // JetPack has its own build. Before CUDA 13, the wheels for aarch64 are for servers only.
        Some((major, minor)) if Machine::this().is_jetson() => format!("sudo apt install cuda-cupti-{major}-{minor}"),
        Some((major @ ..=12, _)) => format!("pip install nvidia-cuda-cupti-cu{}", major.max(11)),
        _ => "pip install nvidia-cuda-cupti".to_owned(),
    }
}

fn try_loading(path: &Path, why: &str) -> Result<Cupti, String> {
    check_trust(path)?;
    let shown = path.display().to_string();
    doctor::tell(|| Finding::TryingCupti(shown.clone()));
    let cupti = Cupti::load(path)?;
    let path = || doctor::loaded_path(&shown).unwrap_or_else(|| shown.clone());
    doctor::tell(|| Finding::ChoseCupti { path: path(), version: cupti.version, why: why.to_owned() });
    Ok(cupti)
}

/// Under sudo, root loads only what it or its caller put there. A library that is loaded already is not checked.
fn check_trust(path: &Path) -> Result<(), String> {
    if let Some((user, group)) = Trust::sudo_caller()
        && os::is_root()
        && path.is_absolute()
        && !os::loaded_libraries().iter().any(|loaded| loaded == path)
    {
        return Trust::in_root().and(user, group).check(path).map_err(|why| why.to_string());
    }
    Ok(())
}

fn search(driver: Option<u32>) -> Result<Cupti, String> {
    let loaded = os::loaded_libraries();
    let runtime = loaded.iter().find_map(|path| major(path, "libcudart"));
    // A CUPTI that is newer than the driver does not work. Of the others, the runtime's own version is the best.
    let fits = |path: &PathBuf| major(path, "libcupti").zip(driver).is_none_or(|(cupti, driver)| cupti <= driver);
    let best_first = |mut paths: Vec<PathBuf>| {
        paths.sort_by_key(|path| Reverse(major(path, "libcupti").map(|cupti| (Some(cupti) == runtime, cupti))));
        paths
    };
    let newest = driver.unwrap_or(13);
    let sonames = (12..=newest).rev().map(|major| major.to_string()).chain(OLD_SONAMES.map(String::from));
    let places = [
        ("in the process", loaded.iter().filter(|path| starts_with(path, "libcupti")).cloned().collect()),
        ("in a Python package", best_first(libraries_under(package_roots(&loaded), &WHEEL_FOLDERS))),
        ("on the loader's path", best_first(sonames.map(|version| format!("libcupti.so.{version}").into()).collect())),
        ("in a toolkit", best_first(libraries_under(toolkit_roots(&loaded), &TOOLKIT_FOLDERS))),
    ];
    let candidates = places.into_iter().flat_map(|(place, paths)| paths.into_iter().map(move |path| (place, path)));

    let (mut chosen, mut refusal, mut seen) = (None::<(&str, Cupti)>, None, BTreeSet::new());
    for (place, path) in candidates {
        // A toolkit has many links to one file.
        if path.is_absolute() && !seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())) {
            continue;
        }
        let why = match &chosen {
            _ if !fits(&path) => format!("it is newer than the driver's CUDA {newest}"),
            Some((first, _)) if *first == place => format!("the one {place} is at least as new"),
            Some((first, _)) => format!("one {first} is preferred to one {place}"),
            None => match try_loading(&path, &format!("it is the newest one {place} that the driver supports")) {
                Ok(cupti) if !doctor::is_listening() => return Ok(cupti),
                Ok(cupti) => {
                    let by_name = doctor::loaded_path(&path.to_string_lossy());
                    seen.extend(by_name.and_then(|path| std::fs::canonicalize(path).ok()));
                    chosen = Some((place, cupti));
                    continue;
                }
                Err(why) => why,
            },
        };
        if path.is_absolute() {
            refusal.get_or_insert_with(|| format!("{path:?} is not compatible: {why}"));
            doctor::tell(|| Finding::PassedOverCupti { path: path.display().to_string(), why });
        }
    }
    chosen.map(|(_, cupti)| cupti).ok_or_else(|| refusal.unwrap_or_else(|| "no libcupti was found".to_owned()))
}

fn package_roots(loaded: &[PathBuf]) -> Vec<PathBuf> {
    let is_root = |path: &&Path| path.ends_with("site-packages") || path.ends_with("dist-packages");
    let mut roots: Vec<PathBuf> =
        loaded.iter().filter_map(|path| path.ancestors().find(is_root)).map(Into::into).collect();
    roots
        .extend(std::env::split_paths(&std::env::var_os("PYTHONPATH").unwrap_or_default()).filter(|p| p.is_absolute()));
    // The path that the program was started by leads to its virtualenv; the executable itself lies outside.
    // SAFETY: AT_EXECFN is a C string on the process's first stack.
    let started_as = unsafe { os::c_bytes(libc::getauxval(libc::AT_EXECFN) as _) };
    let started_as = Path::new(OsStr::from_bytes(started_as));
    let prefix = started_as.is_absolute().then(|| started_as.ancestors().nth(2)).flatten().map(PathBuf::from);
    let home = variable("HOME").map(|home| home.join(".local"));
    for prefix in [prefix, variable("VIRTUAL_ENV"), variable("CONDA_PREFIX"), home].into_iter().flatten() {
        roots.extend(PACKAGE_FOLDERS.iter().flat_map(|pattern| expand(&prefix, pattern)));
    }
    roots
}

fn toolkit_roots(loaded: &[PathBuf]) -> Vec<PathBuf> {
    let runtimes = loaded.iter().filter(|path| starts_with(path, "libcudart"));
    let mut roots: Vec<PathBuf> = runtimes.filter_map(|path| path.ancestors().nth(2)).map(Into::into).collect();
    roots.extend(["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(variable));
    let root = Machine::this().path("/");
    roots.extend(["usr/local/cuda*", "opt/cuda*"].iter().flat_map(|pattern| expand(&root, pattern)));
    roots
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

fn libraries_under(roots: Vec<PathBuf>, folders: &[&str]) -> Vec<PathBuf> {
    let mut seen = BTreeSet::new();
    let roots = roots.into_iter().filter(|root| seen.insert(root.clone()));
    let under = |root: PathBuf| folders.iter().flat_map(move |folder| expand(&root, &format!("{folder}/libcupti*")));
    roots.flat_map(under).filter(|path| major(path, "libcupti").is_some()).collect()
}

/// The paths under `root` that match a pattern whose components may end in `*`.
fn expand(root: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').fold(vec![root.to_owned()], |folders, component| match component.strip_suffix('*') {
        None => folders.into_iter().map(|folder| folder.join(component)).collect(),
        Some(prefix) => {
            let entries = folders.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
            let mut paths: Vec<_> = entries.map(|entry| entry.path()).filter(|p| starts_with(p, prefix)).collect();
            paths.sort();
            paths
        }
    })
}

fn starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()))
}

/// The CUDA version in a library's name. The real file's name has a year there instead.
fn major(path: &Path, library: &str) -> Option<u32> {
    let version = path.file_name()?.to_str()?.strip_prefix(library)?.split_once(".so.")?.1;
    version.split('.').next()?.parse().ok().filter(|major| *major < 100)
}
