//! What to suggest when the program cannot be started.

use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::host::shell::{self, typed};

/// Words that only a shell can run.
const BUILTINS: [&str; 13] =
    [".", "!", "cd", "command", "eval", "exec", "export", "for", "set", "source", "time", "ulimit", "umask"];
const TRACE_EXTENSIONS: [&str; 7] = ["ktap", "parts", "json", "gz", "sqlite", "nvvp", "nvprof"];

/// The text after `try: `. Where it is a command, it keeps kerntap's options and the program's arguments.
pub fn for_command(command: &[OsString]) -> String {
    suggest(&words_before(command), command)
}

/// kerntap and its options, as they were typed.
fn words_before(command: &[OsString]) -> String {
    let all: Vec<OsString> = std::env::args_os().collect();
    let Some(before) = all.strip_suffix(command) else { return "kerntap".to_owned() };
    let is_from_sudo = |word: &OsString| word.as_bytes().starts_with(b"--asked-by=");
    let needs_sudo = before.iter().any(is_from_sudo) && !before.iter().any(|word| word == "--sudo");
    typed(before.iter().filter(|word| !is_from_sudo(word))) + if needs_sudo { " sudo" } else { "" }
}

fn suggest(kerntap: &str, command: &[OsString]) -> String {
    let (program, path) = (&command[0], Path::new(&command[0]));
    if let Some(file) = shell::find(program).or_else(|| path.exists().then(|| path.to_owned())) {
        return for_file(kerntap, command, &file);
    }
    let text = program.to_string_lossy();
    if let Some(line) = as_command_line(&text) {
        let rest: String = command[1..].iter().map(|word| format!(" {}", typed([word]))).collect();
        let words: Vec<OsString> = line.split_whitespace().map(Into::into).collect();
        let is_plain = words.iter().all(|word| typed([word]) == word.to_string_lossy());
        // A variable's value may have spaces too.
        if assignment(program).is_none() || command.len() == 1 {
            return match is_plain && shell::find(&words[0]).is_some() {
                true => format!("{kerntap} {}{rest}", typed(&words)),
                false => in_a_shell(kerntap, &format!("{line}{rest}")),
            };
        }
    }
    let assignments: Vec<String> = command.iter().map_while(|word| assignment(word)).collect();
    if !assignments.is_empty() {
        let rest = &command[assignments.len()..];
        let rest = if rest.is_empty() { "COMMAND".to_owned() } else { typed(rest) };
        return format!("{} {kerntap} {rest}", assignments.join(" "));
    }
    if BUILTINS.contains(&&*text) {
        return in_a_shell(kerntap, &typed(command));
    }
    if text == "python" && shell::find("python3".as_ref()).is_some() {
        return format!("{kerntap} {}", typed([&"python3".into()].into_iter().chain(&command[1..])));
    }
    if text.contains('/') || path.extension().is_some_and(|extension| extension == "py" || extension == "sh") {
        let folder = path.ancestors().skip(1).find(|folder| folder.is_dir()).unwrap_or(Path::new("."));
        return format!("ls {}, to check the file's name", typed(&[folder.into()]));
    }
    "its full path, or kerntap --help if you meant a subcommand".to_owned()
}

/// `file` exists, and is what the command's first word names.
fn for_file(kerntap: &str, command: &[OsString], file: &Path) -> String {
    let extension = file.extension().and_then(OsStr::to_str).unwrap_or_default();
    let with = |interpreter: &str| {
        format!("{kerntap} {interpreter} {}", typed([&file.into()].into_iter().chain(&command[1..])))
    };
    let is_executable = access(file, AccessFlags::X_OK).is_ok();
    // A bare name is looked for on the `PATH` only.
    let is_bare = !file.as_os_str().as_bytes().contains(&b'/');
    let runnable: OsString = if is_bare { Path::new(".").join(file).into() } else { file.into() };
    let again = format!("{kerntap} {}", typed([&runnable].into_iter().chain(&command[1..])));
    match extension {
        _ if TRACE_EXTENSIONS.contains(&extension) => format!("kerntap report {}", typed(command)),
        _ if file.is_dir() => "the path of a program, because this is a folder".to_owned(),
        "py" => with(if shell::find("python".as_ref()).is_some() { "python" } else { "python3" }),
        "sh" | "bash" if !is_executable => with("bash"),
        _ if !is_executable => format!("chmod +x {} && {again}", typed([&runnable])),
        _ if is_bare => again,
        _ => match interpreter_of(file) {
            Some(interpreter) if interpreter.as_os_str().as_bytes().ends_with(b"\r") => {
                format!("sed -i 's/\\r$//' {} && {again}", typed([&runnable]))
            }
            Some(interpreter) => format!("correcting its first line, which names the interpreter {interpreter:?}"),
            None => format!("file {}, to see which architecture and loader it was built for", typed([&runnable])),
        },
    }
}

/// The text, if it is a whole command in one word, as when it was put in quotes.
fn as_command_line(text: &str) -> Option<&str> {
    let (first, _) = text.trim_start().split_once(char::is_whitespace)?;
    let starts_a_command =
        shell::exists(first.as_ref()) || BUILTINS.contains(&first) || assignment(first.as_ref()).is_some();
    starts_a_command.then_some(text)
}

fn in_a_shell(kerntap: &str, line: &str) -> String {
    format!("{kerntap} bash -c {}", typed(&[line.into()]))
}

/// `NAME=VALUE` as a shell takes it, with only the value in quotes.
fn assignment(word: &OsStr) -> Option<String> {
    let (name, value) = word.to_str()?.split_once('=')?;
    let is_name = name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_');
    is_name.then(|| format!("{name}={}", typed(&[value.into()])))
}

/// The program that a script's `#!` line names.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(word).into())
}
