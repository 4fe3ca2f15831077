//! The output's name.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::host::clock;

pub fn default_pattern() -> OsString {
    format!("kerntap-%h-{}-%p.ktap", clock::local_time()).into()
}

/// The path that `-o` names. An output is written under another name and then renamed, which a stream cannot be.
pub fn output_path(pattern: &OsStr) -> Result<PathBuf> {
    let path = PathBuf::from(expand("-o", pattern)?);
    let is_stream = ["/dev/stdin", "/dev/stdout", "/dev/stderr"].iter().any(|stream| path == Path::new(stream))
        || ["/dev/fd", "/proc/self/fd"].iter().any(|folder| path.parent() == Some(Path::new(folder)));
    if is_stream || path.as_os_str() == "-" {
        bail!(
            "-o {} is not supported: the output is a file or a folder, and cannot go to standard output or a pipe\n\
             try: -o with a file name; kerntap report TRACE --format json writes to standard output",
            path.display()
        );
    }
    Ok(path)
}

/// `option` is the one that gave the pattern.
pub fn expand(option: &str, pattern: &OsStr) -> Result<OsString> {
    let (mut name, mut rest) = (Vec::new(), pattern.as_bytes());
    loop {
        rest = match rest {
            [] => return Ok(OsString::from_vec(name)),
            [b'%', b'p', rest @ ..] => {
                name.extend(std::process::id().to_string().bytes());
                rest
            }
            [b'%', b'h', rest @ ..] => {
                name.extend(nix::unistd::gethostname()?.as_bytes());
                rest
            }
            [b'%', b'q', b'{', rest @ ..] if rest.contains(&b'}') => {
                let end = rest.iter().take_while(|byte| **byte != b'}').count();
                let variable = OsStr::from_bytes(&rest[..end]);
                let Some(value) = std::env::var_os(variable) else {
                    bail!(
                        "{option} uses the environment variable {variable:?}, which is not set\n\
                         try: setting it, or %p for the pid"
                    );
                };
                name.extend(value.as_bytes());
                &rest[end + 1..]
            }
            [b'%', b'%', rest @ ..] => {
                name.push(b'%');
                rest
            }
            [byte, rest @ ..] if *byte != b'%' => {
                name.push(*byte);
                rest
            }
            _ => bail!("{option} {pattern:?} has a % that is not %p, %h or %q{{VAR}}\ntry: %% for a percent sign"),
        };
    }
}
