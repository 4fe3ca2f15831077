//! What a Python stack says: whose line it is, and what the host is busy with.

use super::host_activity;
use crate::Cause;
use crate::python_file::{self, Author, FROM_STRING, GENERATED_STRING, has, has_any};

/// Libraries that only pass a launch on, so that their lines are the same for every kernel.
const LAUNCHERS: [&str; 3] = ["/triton/runtime/", "/triton/backends/", "/triton/compiler/"];

/// Which frame of a Python stack gives work its line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Lines {
    /// The innermost frame of the user's own code.
    #[default]
    User,
    /// The innermost frame that calls PyTorch or launches a kernel, even if it is inside a library.
    Inner,
}

/// A frame's file and function, innermost first.
pub struct Stack<'a>(pub Vec<(&'a str, &'a str)>);

impl Stack<'_> {
    /// Whether the program is a file or a module, and not the argument of `python -c`. Only the main thread shows that.
    pub fn main_is_a_file(&self) -> bool {
        self.0.last().is_some_and(|(file, function)| match *file {
            FROM_STRING => self.is_spawned(),
            _ => matches!(*function, "<module>" | "_run_module_as_main"),
        })
    }

    /// multiprocessing starts its children with `python -c`.
    fn is_spawned(&self) -> bool {
        matches!(self.0[..], [.., (file, "spawn_main" | "main"), _] if has(file, "/multiprocessing/"))
    }

    /// Renames each `<string>` that was generated, such as Triton's launcher. Only that of `python -c` keeps its name.
    pub fn rename_generated_strings(&mut self, main_is_a_file: bool) {
        let is_compiler = |(file, _): &(&str, &str)| has_any(file, &["/torch/_inductor/", "/triton/"]);
        for index in 0..self.0.len() {
            if self.0[index].0 == FROM_STRING && (main_is_a_file || self.0.get(index + 1).is_some_and(is_compiler)) {
                self.0[index].0 = GENERATED_STRING;
            }
        }
    }

    /// The frame that gives the line. If there is none of the wanted kind, it is a library's, and else PyTorch's.
    pub fn line_frame(&self, lines: Lines) -> Option<usize> {
        let user = self.find(|file, _| Author::of(file) == Author::User);
        let library = || {
            self.find(|file, _| {
                Author::of(file) == Author::Library
                    && !python_file::is_standard_library(file)
                    && !has_any(file, &LAUNCHERS)
            })
        };
        let wanted = match lines {
            Lines::User => user.or_else(library),
            Lines::Inner => user.into_iter().chain(library()).min(),
        };
        let pytorch = || self.find(|file, _| Author::of(file) == Author::PyTorch);
        wanted.or_else(pytorch).or_else(|| self.find(|file, _| Author::of(file) != Author::Generated))
    }

    /// `None` also while the optimizer's closure runs, as with L-BFGS and under Lightning.
    pub fn optimizer_frame(&self) -> Option<usize> {
        // swa_utils.py keeps an averaged copy of a model, which may be updated less often than the optimizer steps.
        let optimizer = self.find(|file, _| has(file, "/torch/optim/") && !has(file, "/swa_utils.py"))?;
        // optimizer.py also calls the user's own optimizer. The other files call the user's code only as a closure.
        let user = self.find(|file, _| Author::of(file) == Author::User);
        let closure = user.filter(|_| !has(self.0[optimizer].0, "/optimizer.py"));
        let in_closure =
            [self.loss_frame(), self.backward_frame(), closure].into_iter().flatten().any(|frame| frame < optimizer);
        (!in_closure).then_some(optimizer)
    }

    pub fn loss_frame(&self) -> Option<usize> {
        self.find(|_, function| has_any(&function.to_lowercase(), &["loss", "cross_entropy"]))
    }

    /// Where a backward pass was started, if it runs on this thread.
    pub fn backward_frame(&self) -> Option<usize> {
        self.find(|file, function| has(file, "/torch/autograd/") && function.ends_with("backward"))
    }

    pub fn runs_compiled_code(&self) -> bool {
        self.0
            .iter()
            .any(|(file, _)| python_file::is_in_inductors_cache(file) || has(file, "/torch/_inductor/output_code.py"))
    }

    pub fn runs_inductors_wrapper(&self) -> bool {
        self.find(|file, function| function == "call" && python_file::is_in_inductors_cache(file)).is_some()
    }

    pub fn doing(&self) -> Option<Cause> {
        let compiling = self.find(host_activity::compiles).map(|frame| (frame, Cause::Compilation));
        let loading = self.find(host_activity::loads_data).map(|frame| (frame, Cause::DataLoader));
        compiling.into_iter().chain(loading).min().map(|(_, innermost)| innermost)
    }

    fn find(&self, is_it: impl Fn(&str, &str) -> bool) -> Option<usize> {
        self.0.iter().position(|(file, function)| is_it(file, function))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The file that gives the line, for frames that are written `file:function`, innermost first.
    fn file_of(frames: &str, lines: Lines) -> Option<&str> {
        let mut stack = Stack(frames.split(' ').filter_map(|frame| frame.split_once(':')).collect());
        stack.rename_generated_strings(stack.main_is_a_file());
        stack.line_frame(lines).map(|frame| stack.0[frame].0)
    }

    #[test]
    fn only_the_string_of_python_c_is_a_line() {
        let launcher = "<string>:launcher torch/_inductor/runtime/triton_heuristics.py:run";
        for (frames, expected) in [
            ("<string>:step <string>:<module>".to_owned(), Some("<string>")),
            ("<string>:__init__ train.py:<module>".to_owned(), Some("train.py")),
            (format!("{launcher} model.py:forward <string>:<module>"), Some("model.py")),
            ("vllm/a.py:run multiprocessing/spawn.py:spawn_main <string>:<module>".to_owned(), Some("vllm/a.py")),
            ("<eval_with_key>.3:forward".to_owned(), None),
        ] {
            assert_eq!(file_of(&frames, Lines::User), expected, "{frames}");
        }
    }

    #[test]
    fn inner_lines_skip_what_only_passes_the_call_on() {
        let frames = "triton/runtime/jit.py:run contextlib.py:inner torch/_ops.py:f peft/lora.py:f train.py:<module>";
        assert_eq!(file_of(frames, Lines::User), Some("train.py"));
        assert_eq!(file_of(frames, Lines::Inner), Some("peft/lora.py"));
    }
}
