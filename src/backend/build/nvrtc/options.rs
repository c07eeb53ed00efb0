//! Turns options as people write them for nvcc into those that NVRTC takes.

use std::path::Path;

use crate::task::Target;

const INCLUDE_DIR: [&str; 3] = ["-I", "--include-path", "-isystem"];
const INCLUDE_FILE: [&str; 2] = ["-include", "--pre-include"];
const ARCHITECTURE: [&str; 6] =
    ["-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"];
const HOST_ONLY: [&str; 4] = ["-Xcompiler", "--compiler-options", "-ccbin", "--compiler-bindir"];
const OTHERS_WITH_VALUE: [&str; 10] = [
    "-D",
    "--define-macro",
    "-U",
    "--undefine-macro",
    "-Xptxas",
    "--ptxas-options",
    "-std",
    "--std",
    "-maxrregcount",
    "--maxrregcount",
];
/// nvcc's, for what NVRTC always does.
const NEEDLESS: [&str; 7] = [
    "-O1",
    "-O2",
    "-O3",
    "--expt-relaxed-constexpr",
    "-expt-relaxed-constexpr",
    "--extended-lambda",
    "--expt-extended-lambda",
];

/// Relative paths are taken from `root`. The architecture is always the target's.
pub fn translate(options: &[String], target: &Target, root: &Path) -> Vec<String> {
    let architecture = asked_architectures(options).into_iter().find(|asked| fits(asked, target));
    let mut translated = vec![format!("-arch={}", architecture.as_ref().unwrap_or(&target.0))];
    for (flag, value) in pairs(options) {
        match value {
            _ if ARCHITECTURE.contains(&flag)
                || HOST_ONLY.contains(&flag)
                || NEEDLESS.contains(&flag) => {}
            Some(path) if INCLUDE_DIR.contains(&flag) => {
                translated.push(format!("--include-path={}", root.join(path).display()));
            }
            Some(path) if INCLUDE_FILE.contains(&flag) && root.join(path).is_file() => {
                translated.push(format!("--pre-include={}", root.join(path).display()));
            }
            Some(value) if flag.len() == 2 => translated.push(format!("{flag}{value}")),
            Some(value) => translated.push(format!("{flag}={value}")),
            None => translated.push(flag.to_owned()),
        }
    }
    translated
}

pub fn architecture_warning(options: &[String], target: &Target) -> Option<String> {
    let asked = asked_architectures(options);
    let first = asked.first().filter(|_| !asked.iter().any(|asked| fits(asked, target)))?;
    Some(format!("the options ask for {first}, but the GPU is {0}: compiling for {0}", target.0))
}

/// `sm_90a` and `sm_100f` add features to their plain architecture.
fn fits(asked: &str, target: &Target) -> bool {
    asked.trim_end_matches(['a', 'f']) == target.0.trim_end_matches(['a', 'f'])
}

fn asked_architectures(options: &[String]) -> Vec<String> {
    let values = pairs(options).into_iter().filter(|(flag, _)| ARCHITECTURE.contains(flag));
    let words = values.filter_map(|(_, value)| value).flat_map(crate::backend::build::scan::words);
    let numbers =
        words.filter_map(|word| word.strip_prefix("sm_").or(word.strip_prefix("compute_")));
    numbers.map(|number| format!("sm_{number}")).collect()
}

/// Each flag with its value, whether that is attached, after `=` or a blank, or the next option.
fn pairs(options: &[String]) -> Vec<(&str, Option<&str>)> {
    let known =
        [&INCLUDE_DIR[..], &INCLUDE_FILE, &ARCHITECTURE, &HOST_ONLY, &OTHERS_WITH_VALUE].concat();
    let mut options =
        options.iter().map(|option| option.trim()).filter(|option| !option.is_empty());
    let mut pairs = Vec::new();
    while let Some(option) = options.next() {
        let split = known.iter().find_map(|&flag| {
            let rest = option.strip_prefix(flag)?;
            let may_attach = rest.is_empty() || flag.len() == 2 || flag == "-isystem";
            Some((flag, rest.strip_prefix(['=', ' ']).or(may_attach.then_some(rest))?))
        });
        pairs.push(match split {
            Some((flag, "")) => (flag, options.next()),
            Some((flag, value)) => (flag, Some(value.trim_start())),
            None => (option, None),
        });
    }
    pairs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owned(options: &[&str]) -> Vec<String> {
        options.iter().map(|option| option.to_string()).collect()
    }

    #[test]
    fn nvcc_spellings_are_accepted() {
        let options = owned(&[
            "-O3",
            "-Xcompiler",
            "-Wall",
            "-Xptxas -O2",
            "-std",
            "c++14",
            "-I",
            "a",
            "-I/b",
            "-D",
            "A=1",
            "-DB=2",
            "--use_fast_math",
            "",
            "-gencode=arch=compute_90a,code=sm_90a",
        ]);
        let target = Target("sm_90".into());
        assert_eq!(
            translate(&options, &target, Path::new("/root")).join(" "),
            "-arch=sm_90a -Xptxas=-O2 -std=c++14 --include-path=/root/a --include-path=/b -DA=1 -DB=2 --use_fast_math"
        );
        assert_eq!(architecture_warning(&options, &target), None);
    }

    #[test]
    fn another_architecture_gives_way_to_the_gpu() {
        let (options, target) = (owned(&["-arch=compute_70"]), Target("sm_90".into()));
        assert_eq!(translate(&options, &target, Path::new("/")), ["-arch=sm_90"]);
        assert!(architecture_warning(&options, &target).unwrap().contains("sm_70"));
    }
}
