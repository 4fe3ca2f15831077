//! Builds the injected library and hands its path to the compiler, so that the one binary carries it.

use std::env::{var, var_os};
use std::error::Error;
use std::path::PathBuf;
use std::process::Command;

fn main() -> Result<(), Box<dyn Error>> {
    let root = PathBuf::from(var("CARGO_MANIFEST_DIR")?).join("..");
    let target = var("TARGET")?;
    // The outer build holds the lock on its own folder. This one is shared by all of its runs of this script.
    let out = PathBuf::from(var("OUT_DIR")?);
    let folder = out.ancestors().nth(4).unwrap_or(&out).join("embedded");

    let mut cargo = Command::new(var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--locked", "--package", "kerntap-inject", "--profile", "inject", "--target", &target]);
    cargo.arg("--target-dir").arg(&folder).current_dir(&root).env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.env_remove("CARGO_BUILD_BUILD_DIR").status()?.success() {
        return Err("the injected library did not build".into());
    }

    let library = folder.join(&target).join("inject/libkerntap_inject.so");
    let bytes = std::fs::read(&library)?;
    let embedded = out.join("libkerntap.so");
    std::fs::write(&embedded, &bytes)?;
    println!("cargo::rustc-env=KERNTAP_LIBRARY={}", embedded.display());
    println!("cargo::rustc-env=KERNTAP_LIBRARY_ID={:08x}", crc32fast::hash(&bytes));
    for input in ["inject", "launcher/trial_hook", "format/ledger", "format/trace", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", root.join(input).display());
    }
    // Another linker makes another library, for instance one for an older glibc.
    println!("cargo::rerun-if-env-changed=CARGO_TARGET_{}_LINKER", target.to_uppercase().replace('-', "_"));
    Ok(())
}
