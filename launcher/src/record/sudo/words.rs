//! sudo's command line.

use std::ffi::{OsStr, OsString};

use anyhow::{Result, anyhow, bail, ensure};
use nix::unistd::{Uid, User};

use crate::host::options::Grammar;
use crate::host::shell;

/// Those that go with running a command.
const GRAMMAR: Grammar = Grammar {
    switches: "-A|--askpass -B|--bell -b|--background -E|--preserve-env -H|--set-home -i|--login -k|--reset-timestamp \
               -N|--no-update -n|--non-interactive -P|--preserve-groups -S|--stdin -s|--shell",
    valued: "-C|--close-from -D|--chdir -g|--group -p|--prompt -R|--chroot -r|--role -T|--command-timeout -t|--type \
             -u|--user",
};

pub struct Sudo<'a> {
    /// sudo itself, and its options.
    pub words: Vec<OsString>,
    /// Who the command will run as.
    pub user: Uid,
    pub command: &'a [OsString],
}

impl<'a> Sudo<'a> {
    pub fn plain(command: &'a [OsString]) -> Self {
        Self { words: vec!["sudo".into()], user: Uid::from_raw(0), command }
    }

    pub fn read(words: &'a [OsString]) -> Result<Self> {
        let is_variable = |word: &[u8]| word.contains(&b'=') && !word.starts_with(b"/");
        let inside = format!("try: sudo OPTIONS {} COMMAND", shell::typed(&[shell::own_path()]));
        let options = GRAMMAR
            .read(&words[1..], is_variable)
            .map_err(|option| anyhow!("the sudo option {option:?} is not supported\n{inside}"))?;
        ensure!(
            !options.operands.is_empty(),
            "sudo was given no command\ntry: kerntap sudo bash, to record a whole shell"
        );
        if options.is_on("--background") || options.value("--chroot").is_some() {
            bail!("running sudo in the background or in a chroot is not supported\n{inside}");
        }
        let user = match (options.value("--user"), options.value("--group")) {
            (Some(name), _) => {
                user(name).ok_or(anyhow!("sudo was given the unknown user {name:?}\ntry: getent passwd"))?
            }
            (None, Some(_)) => Uid::current(),
            (None, None) => Uid::from_raw(0),
        };
        Ok(Self { words: [&words[..1], options.words].concat(), user, command: options.operands })
    }
}

fn user(name: &OsStr) -> Option<Uid> {
    match name.to_str()?.strip_prefix('#') {
        Some(number) => number.parse().ok().map(Uid::from_raw),
        None => Some(User::from_name(name.to_str()?).ok()??.uid),
    }
}
