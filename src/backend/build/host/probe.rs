//! Asks a host compiler, and the machine, what a binary depends on besides its source.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{HostCompiler, Language};
use crate::backend::build::BuildError;
use crate::backend::build::reach::stamp;
use crate::backend::build::toolchain::{Surroundings, identify_program};
use crate::process::find_program;
use crate::spec::Digest;
use crate::task::Target;

/// Waited out a second at a time, as the agent may stop this process for long.
const PATIENCE_SECONDS: u32 = 20;

/// The processor's model, and a digest of its features: a virtual machine may hide some.
pub fn host_target() -> Target {
    use std::io::BufRead;
    let lines = fs::File::open("/proc/cpuinfo")
        .into_iter()
        .flat_map(|file| std::io::BufReader::new(file).lines());
    let first: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let field = |names: &[&str]| {
        let fields = first.iter().filter_map(|line| line.split_once(':'));
        fields
            .filter(|(name, _)| names.contains(&name.trim()))
            .map(|(_, value)| value.trim())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let model = field(&["model name", "cpu", "CPU implementer", "CPU part"]);
    let features = Digest::of(&field(&["flags", "Features", "isa"])).to_string();
    Target(format!("{} {model} ({})", env::consts::ARCH, &features[..8]))
}

impl HostCompiler {
    pub fn version(&self) -> Result<String, BuildError> {
        let banner = ask(self.command().arg("--version")).map_err(|why| {
            BuildError::Unable(format!(
                "the compiler {} does not work: {why}",
                self.program.display()
            ))
        })?;
        let mut lines = banner.text.lines().filter(|line| !line.is_empty());
        let release = lines.clone().find(|line| line.contains("compilation tools"));
        Ok(release.or(lines.next()).filter(|_| banner.succeeded).unwrap_or("unknown").to_owned())
    }

    pub fn surroundings(&self, options: &[String], root: &Path) -> Option<Surroundings> {
        if self.language == Language::Cuda {
            return self.nvcc_surroundings(options, root);
        }
        let language = if self.language == Language::C { "c" } else { "c++" };
        let mut command = self.command();
        command.current_dir(root).args(options.iter().filter(|option| steers_search(option)));
        // The macros spell out the version, and every feature that `-march=native` turns on.
        command.args(["-E", "-dM", "-v", "-x", language, "/dev/null"]);
        let answer = ask(&mut command).ok().filter(|answer| answer.succeeded)?;
        let (_, listed) = answer.text.split_once("search starts here:")?;
        let (listed, _) = listed.split_once("End of search list.")?;
        let listed = listed.lines().filter_map(|line| line.strip_prefix(' '));
        let mut macros: Vec<_> =
            answer.text.lines().filter(|line| line.starts_with("#define")).collect();
        macros.sort_unstable();
        let program = identify_program(&self.program);
        Some(Surroundings {
            identity: Digest::of(&(program, &self.leading, macros, self.archives(options, root))),
            include_dirs: listed.map(|directory| root.join(directory)).collect(),
            implied_options: self.leading.clone(),
        })
    }

    fn nvcc_surroundings(&self, options: &[String], root: &Path) -> Option<Surroundings> {
        let added = ["NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"]
            .map(|name| env::var(name).unwrap_or_default());
        let added = added.iter().flat_map(|flags| flags.split_whitespace().map(str::to_owned));
        let implied_options: Vec<_> = self.leading.iter().cloned().chain(added).collect();
        // With another host compiler than the default, we cannot know its headers.
        let names_host = |option: &String| option.contains("-ccbin") || option.contains("-bindir");
        if options.iter().chain(&implied_options).any(names_host)
            || env::var_os("NVCC_CCBIN").is_some()
        {
            return None;
        }
        let program = find_program("gcc")?;
        let host = Self { language: Language::Cpp, program, leading: Vec::new() };
        let mut host = host.surroundings(options, root)?;
        let plan = ask(self.command().args(["--dryrun", "-E", "-x", "cu", "/dev/null"])).ok()?;
        let settings = plan.text.lines().filter(|line| line.contains("INCLUDES="));
        let quoted =
            settings.flat_map(|line| line.split('"')).map(|word| word.trim_start_matches("-I"));
        host.include_dirs.extend(quoted.map(PathBuf::from).filter(|path| path.is_absolute()));
        Some(Surroundings {
            identity: Digest::of(&(host.identity, self.version().ok()?, &implied_options)),
            include_dirs: host.include_dirs,
            // nvcc includes this header unasked.
            implied_options: implied_options.into_iter().chain(["cuda_runtime.h".into()]).collect(),
        })
    }

    /// The static libraries that `-l` may copy into the binary.
    fn archives(&self, options: &[String], root: &Path) -> Vec<Digest> {
        let values = |flag: &'static str| {
            let attached = options.iter().filter_map(move |option| option.strip_prefix(flag));
            let following =
                options.windows(2).filter(move |pair| pair[0] == flag).map(|pair| pair[1].as_str());
            attached.filter(|value| !value.is_empty()).chain(following)
        };
        let mut stamps = Vec::new();
        for library in values("-l") {
            let file =
                library.strip_prefix(':').map_or_else(|| format!("lib{library}.a"), str::to_owned);
            stamps.extend(values("-L").map(|directory| stamp(&root.join(directory).join(&file))));
            let usual = ask(self.command().arg(format!("-print-file-name={file}")));
            stamps.extend(usual.map(|answer| stamp(Path::new(answer.text.trim()))));
        }
        stamps
    }
}

/// Options of one word that change the compiler's own search path or its idea of the processor.
fn steers_search(option: &str) -> bool {
    let is_machine = option.starts_with("-m")
        && !["-mllvm", "-maxrregcount", "-m64"].iter().any(|other| option.starts_with(other));
    is_machine
        || ["--sysroot=", "-nostdinc", "-stdlib=", "--gcc-toolchain=", "--target=", "-xHost"]
            .iter()
            .any(|flag| option.starts_with(flag))
}

struct Answer {
    succeeded: bool,
    /// Standard output, then standard error.
    text: String,
}

fn ask(command: &mut Command) -> Result<Answer, String> {
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let child = child.map_err(|error| error.to_string())?;
    let pid = Pid::from_raw(child.id().cast_signed());
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new()
        .spawn(move || sender.send(child.wait_with_output()))
        .map_err(|error| error.to_string())?;
    let wait = |_| receiver.recv_timeout(Duration::from_secs(1)).ok();
    let Some(finished) = (0..PATIENCE_SECONDS).find_map(wait) else {
        let _ = kill(pid, Signal::SIGKILL);
        return Err(format!("it gave no answer in {PATIENCE_SECONDS} s"));
    };
    let finished = finished.map_err(|error| error.to_string())?;
    let text = String::from_utf8_lossy(&[finished.stdout, finished.stderr].concat()).into();
    Ok(Answer { succeeded: finished.status.success(), text })
}
