//! `--devices` and `--kernels`, which hold for each `--metrics` that follows them.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use kerntap_trace::{Scope, WantedMetric};
use regex::Regex;

#[derive(Default)]
pub struct Scopes {
    pub measured: Vec<Scope>,
    /// The options that were given and hold for no `--metrics`.
    pub idle: Vec<&'static str>,
}

#[derive(Clone)]
enum Given {
    Devices(Option<String>),
    Kernels(Scope),
    Metrics(Vec<WantedMetric>),
}

impl Args for Scopes {
    fn augment_args(command: Command) -> Command {
        let option =
            |name, value, help| Arg::new(name).long(name).value_name(value).help(help).action(ArgAction::Append);
        let metrics = |list: &str| kerntap_analysis::metrics::wanted(list).map(Given::Metrics);
        command.args([
            option("devices", "IDS|all", "The GPUs that later --metrics options apply to, comma-separated")
                .value_parser(devices),
            option(
                "kernels",
                "SPEC",
                "The launches that later --metrics options apply to: NAME, or CONTEXT:STREAM:NAME:INVOCATION",
            )
            .value_parser(kernels),
            option("metrics", "LIST|all", "Measure these metrics: a comma-separated list of nvprof or PerfWorks names")
                .short('m')
                .value_parser(metrics),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for Scopes {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| {
            let values = matches.get_many::<Given>(name).into_iter().flatten();
            matches.indices_of(name).into_iter().flatten().zip(values).map(move |(index, value)| (index, name, value))
        };
        let mut all: Vec<_> = ["devices", "kernels", "metrics"].into_iter().flat_map(given).collect();
        all.sort_by_key(|(index, ..)| *index);
        let (mut scopes, mut scope, mut waiting) = (Self::default(), Scope::default(), Vec::new());
        for (_, name, value) in all {
            match value.clone() {
                Given::Devices(device) => scope.device = device,
                Given::Kernels(kernels) => scope = Scope { device: scope.device, ..kernels },
                Given::Metrics(metrics) => {
                    scopes.measured.push(Scope { metrics, ..scope.clone() });
                    waiting.clear();
                    continue;
                }
            }
            if waiting.contains(&name) { &mut scopes.idle } else { &mut waiting }.push(name);
        }
        scopes.idle.extend(waiting);
        Ok(scopes)
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|scopes| *self = scopes)
    }
}

fn devices(list: &str) -> Result<Given, &'static str> {
    if list == "all" {
        return Ok(Given::Devices(None));
    }
    let ids = list.split(',').map(|id| id.trim().parse::<u32>().map(|id| id.to_string()));
    let ids = ids.collect::<Result<Vec<_>, _>>().or(Err("expected all, or comma-separated numbers, such as 0,2"))?;
    Ok(Given::Devices(Some(format!("^({})$", ids.join("|")))))
}

fn kernels(text: &str) -> Result<Given, String> {
    // A name may have `::` in it, so the fields are counted from both ends.
    let fields = || {
        let (context, rest) = text.split_once(':')?;
        let (stream, rest) = rest.split_once(':')?;
        let (name, invocation) = rest.rsplit_once(':')?;
        let is_only_a_name = !context.is_empty() && text.split("::").all(|part| !part.contains(':'));
        (!is_only_a_name || !has_letters(context)).then_some([context, stream, name, invocation])
    };
    let [context, stream, name, invocation] = fields().unwrap_or(["", "", text, ""]);
    if name.replace("::", "").replace("(?:", "").contains(':') {
        return Err("expected NAME, or CONTEXT:STREAM:NAME:INVOCATION, such as ::gemm:2".into());
    }
    if has_letters(context) || has_letters(stream) {
        return Err("the NVTX names of contexts and streams are not supported: give the number, which \
                    --print-gpu-trace shows"
            .into());
    }
    if has_letters(invocation) {
        return Err("an invocation must be a number from 1 up, or a regular expression that matches one".into());
    }
    let kernels = pattern(name)?;
    let (context, stream, invocation) = (number(context)?, number(stream)?, number(invocation)?);
    Ok(Given::Kernels(Scope { kernels, context, stream, invocation, ..Scope::default() }))
}

fn has_letters(pattern: &str) -> bool {
    pattern.replace(r"\d", "").contains(char::is_alphabetic)
}

fn pattern(text: &str) -> Result<Option<String>, String> {
    Regex::new(text).map(|_| (!text.is_empty()).then(|| text.to_owned())).map_err(|error| error.to_string())
}

fn number(text: &str) -> Result<Option<String>, String> {
    match text.parse::<u64>() {
        Ok(0) => Err("contexts, streams and invocations are numbered from 1".into()),
        Ok(number) => Ok(Some(format!("^{number}$"))),
        Err(_) => pattern(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<Scopes, clap::Error> {
        let command = Scopes::augment_args(Command::new("nvprof")).no_binary_name(true);
        Scopes::from_arg_matches(&command.try_get_matches_from(line.split(' '))?)
    }

    fn fields(scope: &Scope) -> [&str; 5] {
        [&scope.device, &scope.context, &scope.stream, &scope.kernels, &scope.invocation]
            .map(|field| field.as_deref().unwrap_or_default())
    }

    #[test]
    fn a_scope_holds_for_the_metrics_after_it() {
        let scopes = read("-m ipc --devices 0,2 --kernels 1:7:a:2 -m ipc --kernels b -m ipc --devices all").unwrap();
        let expected = [["", "", "", "", ""], ["^(0|2)$", "^1$", "^7$", "a", "^2$"], ["^(0|2)$", "", "", "b", ""]];
        assert_eq!(scopes.measured.iter().map(fields).collect::<Vec<_>>(), expected);
        assert_eq!(scopes.idle, ["devices"]);
        assert_eq!(read("--kernels a --kernels b -m ipc").unwrap().idle, ["kernels"]);
    }

    #[test]
    fn a_name_may_have_namespaces() {
        for (text, name, invocation) in [
            ("ns::k", "ns::k", ""),
            ("at::native::k", "at::native::k", ""),
            ("::at::k:[2-4]", "at::k", "[2-4]"),
            (":::3", "", "^3$"),
            ("1:::", "", ""),
        ] {
            let scopes = read(&format!("--kernels {text} -m ipc")).unwrap();
            assert_eq!(fields(&scopes.measured[0])[3..], [name, invocation], "{text}");
        }
    }
}
