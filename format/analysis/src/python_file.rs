//! Tells from its path who wrote a Python file.

/// Python names both the program of `python -c` and the code of any `exec` so.
pub(crate) const FROM_STRING: &str = "<string>";
/// The name that loading gives to a `<string>` that is not the user's program, so that the name alone tells them apart.
pub(crate) const GENERATED_STRING: &str = "<generated>";

/// The starts of the names in angle brackets that stand for code that the user typed: at a prompt, or in a notebook.
const TYPED: [&str; 9] = [
    FROM_STRING,
    "<stdin",
    "<console",
    "<input",
    "<python-input",
    "<ipython-input",
    "<command-",
    "<timed ",
    "<magic-timeit",
];
/// Generated files that are on disk: those of Inductor, vLLM, Triton, fx, TorchScript, AutoGraph and Bazel.
const GENERATED: [&str; 7] = [
    "/tmp/torchinductor_",
    "/torch_compile_cache/",
    "/.triton/cache/",
    "/fx_generated_",
    "/_remote_module_non_scriptable.py",
    "/__autograph_generated_file",
    "_stage2_bootstrap.py",
];

/// Folders that packages are installed in.
const PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
/// Other places of code that the user did not write: Bazel's and pex's packages, and the code of downloaded models.
const FETCHED: [&str; 7] = [
    ".runfiles/pypi",
    ".runfiles/pip_",
    ".runfiles/rules_python",
    "/installed_wheels/",
    "/transformers_modules/",
    "/diffusers_modules/",
    "/torch/hub/",
];
/// These tell PyTorch from a user's folder named `torch`, when it runs from a source checkout.
const PYTORCH_PARTS: &str = "_ amp/ autograd/ cuda/ distributed/ distributions/ fx/ jit/ nn/attention/ nn/modules/ \
    nn/parallel/ nn/utils/ nn/functional.py nn/init.py optim/ profiler/ utils/_ utils/data/ utils/checkpoint.py \
    functional.py overrides.py serialization.py storage.py";

/// torch.profiler cuts a path down to the module's own, as in `transformers/trainer.py`, so only the name is left to go by.
const KNOWN_PACKAGES: &str = "accelerate apex bitsandbytes cupy deepspeed diffusers dgl einops fairscale flash_attn \
    flashinfer IPython ipykernel jax keras lightning lightning_fabric numba numpy peft PIL pytorch_lightning ray \
    sglang tensorflow timm torch_geometric torchao torchaudio torchdata torchmetrics torchrec torchvision tqdm \
    transformer_engine transformers triton trl vllm webdataset xformers";
const STANDARD_MODULES: &str = "asyncio collections concurrent contextlib.py copy.py functools.py importlib logging \
    multiprocessing queue.py runpy.py selectors.py threading.py typing.py unittest";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// This includes a package that is installed in editable mode, because the user can change it.
    User,
    /// An installed package other than PyTorch, or the standard library.
    Library,
    PyTorch,
    /// A compiler or the interpreter made it, so there is no line that anyone could open and edit.
    Generated,
}

impl Author {
    pub fn of(file: &str) -> Self {
        if file.starts_with('<') {
            return if TYPED.iter().any(|start| file.starts_with(start)) { Self::User } else { Self::Generated };
        }
        // From Python 3.13, a constructor that is called often runs below a frame of the interpreter's with this file name.
        if file == "__init__" || has_any(file, &GENERATED) || is_in_inductors_cache(file) {
            return Self::Generated;
        }
        if let Some(module) = installed_module(file) {
            return if module.starts_with("torch/") { Self::PyTorch } else { Self::Library };
        }
        let in_pytorch = |(_, rest): (&str, &str)| PYTORCH_PARTS.split(' ').any(|part| rest.starts_with(part));
        if file.starts_with("torch/") || file.rsplit_once("/torch/").is_some_and(in_pytorch) {
            Self::PyTorch
        } else if is_standard_library(file)
            || has_any(file, &FETCHED)
            || starts_with_one_of(file, KNOWN_PACKAGES)
            || is_console_script(file)
            || crate::native_file::is_library_source(file)
        {
            Self::Library
        } else {
            Self::User
        }
    }
}

/// The path from the folder that the file's package is installed in.
fn installed_module(file: &str) -> Option<&str> {
    let (_, module) = PACKAGE_FOLDERS.iter().find_map(|folder| file.rsplit_once(folder))?;
    Some(module.split_once(".egg/").map_or(module, |(_, module)| module))
}

pub(crate) fn is_standard_library(file: &str) -> bool {
    let is_version = |(_, rest): (&str, &str)| {
        let version = rest.split('/').next().unwrap_or(rest).trim_end_matches(".zip").trim_end_matches('t');
        version.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
    };
    let in_pythons_folder =
        ["/lib/python3", "/lib64/python3"].iter().any(|lib| file.split_once(lib).is_some_and(is_version));
    in_pythons_folder && installed_module(file).is_none() || starts_with_one_of(file, STANDARD_MODULES)
}

fn starts_with_one_of(file: &str, names: &str) -> bool {
    let first = file.split('/').next().unwrap_or(file);
    names.split(' ').any(|name| name == first)
}

/// A script that pip writes to start a package, such as `bin/torchrun`.
fn is_console_script(file: &str) -> bool {
    file.rsplit_once("/bin/").is_some_and(|(_, name)| !name.contains(['/', '.']))
}

/// Wherever that cache is, its files are named `c` and 51 digits of a hash in base 32.
pub(crate) fn is_in_inductors_cache(file: &str) -> bool {
    let name = file.rsplit('/').next().unwrap_or(file);
    let hash = name.strip_prefix('c').and_then(|name| name.strip_suffix(".py"));
    hash.is_some_and(|hash| hash.len() == 51 && hash.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7')))
}

/// Whether a path has this part. The folders above an installed package do not count, since an environment is often
/// named after a framework. In torch.profiler's files a path starts at the package, as in `torch/optim/sgd.py`.
pub(crate) fn has(file: &str, part: &str) -> bool {
    let in_standard_library = || Some(file.rsplit_once("/lib/python3")?.1).filter(|_| is_standard_library(file));
    contains(file, part) && installed_module(file).or_else(in_standard_library).is_none_or(|rest| contains(rest, part))
}

fn contains(file: &str, part: &str) -> bool {
    file.contains(part) || part.strip_prefix('/').is_some_and(|part| file.starts_with(part))
}

pub(crate) fn has_any(file: &str, parts: &[&str]) -> bool {
    parts.iter().any(|part| has(file, part))
}

#[cfg(test)]
mod tests {
    use super::{Author, has};

    const FILES: &str = "\
User train.py
User models/gpt.py
User /home/me/torch/train.py
User /home/me/torch/nn/mine.py
User /home/me/lib/python3_tools/run.py
User /home/me/torchinductor_study/run.py
User /home/me/src/transformers/trainer.py
User /home/me/bin/train.py
User /cache/bin/train.runfiles/_main/train.py
User /tmp/ipykernel_41/3187.py
User <string>
User <stdin>
User <ipython-input-3-5f2a>
Library /opt/torch/lib/python3.12/site-packages/transformers/trainer.py
Library /usr/lib/python3/dist-packages/ray/train/torch/config.py
Library /opt/conda/envs/a/lib/python3.13t/threading.py
Library /opt/venv/bin/vllm
Library /cache/bin/train.runfiles/pypi__timm/timm/models/resnet.py
Library /root/.cache/huggingface/modules/transformers_modules/a/modeling_a.py
Library transformers/models/llama/modeling_llama.py
Library runpy.py
PyTorch /opt/conda/lib/python3.11/site-packages/torch/nn/functional.py
PyTorch /venv/lib/python3.9/site-packages/torch-2.1-py3.9.egg/torch/random.py
PyTorch /home/me/pytorch/torch/nn/modules/linear.py
PyTorch /cache/bin/train.runfiles/pypi__torch/torch/_tensor.py
PyTorch torch/optim/sgd.py
Generated /scratch/cache/ab/cabcdefghijklmnopqrstuvwxyz234567abcdefghijklmnopqrs.py
Generated /root/.cache/vllm/torch_compile_cache/1f/rank_0_0/computation_graph.py
Generated <eval_with_key>.12 from /a/b.py:7 in forward
Generated <frozen runpy>
Generated <generated>";

    #[test]
    fn an_environment_that_is_named_after_a_package_is_not_that_package() {
        let environment = "/opt/conda/envs/torch/lib/python3.12";
        assert!(has(&format!("{environment}/site-packages/torch/nn/init.py"), "/torch/"));
        assert!(has(&format!("{environment}/threading.py"), "/threading.py"));
        assert!(!has(&format!("{environment}/site-packages/equinox/_jit.py"), "/torch/"));
        assert!(!has(&format!("{environment}/threading.py"), "/torch/"));
    }

    #[test]
    fn a_path_tells_its_author() {
        for (author, file) in FILES.lines().filter_map(|line| line.split_once(' ')) {
            assert_eq!(format!("{:?}", Author::of(file)), author, "{file}");
        }
    }
}
