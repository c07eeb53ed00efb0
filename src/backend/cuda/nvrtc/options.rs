//! Turns options as people write them for nvcc into those that NVRTC takes.

use std::path::Path;

use crate::spec::flags::{self, FORCED_HEADER, PTXAS};
use crate::spec::scan::words;

const INCLUDE_DIR: [&str; 4] = ["-I", "--include-path", "-isystem", "--system-include"];
pub const ARCHITECTURE: [&str; 6] =
    ["-arch", "--gpu-architecture", "-gencode", "--generate-code", "-code", "--gpu-code"];
const DEFINE: [&str; 2] = ["-D", "--define-macro"];
const UNDEFINE: [&str; 2] = ["-U", "--undefine-macro"];
const FRONT_END: [&str; 1] = ["-Xcudafe"];
/// nvcc preprocesses device code with the host compiler, so macros in these options are kept.
const HOST_COMPILER: [&str; 2] = ["-Xcompiler", "--compiler-options"];
const OTHERS_WITH_VALUE: [&str; 4] = ["-std", "--std", "-maxrregcount", "--maxrregcount"];
/// The next two lists have options that cannot change device code. They are for host code, for
/// linking or for nvcc itself, or ask for what NVRTC always does.
const NEEDLESS_WITH_VALUE: [&str; 22] = [
    "-ccbin",
    "--compiler-bindir",
    "-O",
    "--optimize",
    "-Xlinker",
    "--linker-options",
    "-Xnvlink",
    "--nvlink-options",
    "-Xarchive",
    "--archive-options",
    "-Xfatbin",
    "-L",
    "--library-path",
    "--library",
    "-cudart",
    "--cudart",
    "-t",
    "--threads",
    "-Werror",
    "--Werror",
    "-default-stream",
    "--default-stream",
];
const NEEDLESS: [&str; 18] = [
    "--expt-relaxed-constexpr",
    "-expt-relaxed-constexpr",
    "--extended-lambda",
    "-extended-lambda",
    "--expt-extended-lambda",
    "-expt-extended-lambda",
    "-m64",
    "-g",
    "--debug",
    "-c",
    "-shared",
    "--shared",
    "-res-usage",
    "--resource-usage",
    "-Wno-deprecated-gpu-targets",
    "-Wno-deprecated-declarations",
    "-allow-unsupported-compiler",
    "-forward-unknown-to-host-compiler",
];

/// Translates all options except the architecture. Relative paths start at `root`.
pub fn translate(options: &[String], root: &Path) -> Vec<String> {
    let mut translated = Vec::new();
    for (flag, value) in pairs(options) {
        let is = |flags: &[&str]| flags.contains(&flag);
        let is_library = flag.starts_with("-l") && !["-lineinfo", "-lto"].contains(&flag);
        if is(&ARCHITECTURE) || is(&NEEDLESS_WITH_VALUE) || is(&NEEDLESS) || is_library {
            continue;
        }
        let Some(value) = value else {
            translated.push(flag.to_owned());
            continue;
        };
        if is(&INCLUDE_DIR) {
            translated.push(format!("--include-path={}", root.join(value).display()));
        } else if is(FORCED_HEADER) && root.join(value).is_file() {
            translated.push(format!("--pre-include={}", root.join(value).display()));
        } else if is(&DEFINE) {
            translated.extend(definitions(value).iter().map(|text| format!("-D{text}")));
        } else if is(&UNDEFINE) {
            translated.extend(list(value).map(|name| format!("-U{name}")));
        } else if is(PTXAS) || is(&FRONT_END) {
            translated.extend(list(value).map(|option| format!("{flag}={option}")));
        } else if is(&HOST_COMPILER) {
            let host: Vec<_> = list(value).map(str::to_owned).collect();
            let is_macro = |option: &String| option.starts_with("-D") || option.starts_with("-U");
            translated.extend(translate(&host, root).into_iter().filter(is_macro));
        } else {
            translated.push(format!("{flag}={value}"));
        }
    }
    translated
}

/// nvcc splits at commas, and the shell that it runs each tool with splits at blanks.
fn list(value: &str) -> impl Iterator<Item = &str> {
    value.split([',', ' ', '\t', '"', '\'']).filter(|item| !item.is_empty())
}

/// nvcc takes `-DA=1,B` for two macros, and `\,` for a comma. A comma that cannot start another
/// definition stays in the value, as in `-DDIMS=1,2` and `-DT=pair<a,b>`.
fn definitions(value: &str) -> Vec<String> {
    let is_name = |text: &str| {
        words(text).eq([text]) && !text.starts_with(|first: char| first.is_ascii_digit())
    };
    let mut found: Vec<String> = Vec::new();
    for part in value.split(',') {
        let Some(last) = found.last_mut() else {
            found.push(part.into());
            continue;
        };
        let count = |marks: &[char]| last.matches(marks).count();
        let is_closed =
            count(&['(', '{', '[']) == count(&[')', '}', ']']) && count(&['"']) % 2 == 0;
        let is_complete = last.split_once('=').is_none_or(|(_, text)| text.parse::<f64>().is_ok());
        let starts_another = match part.split_once('=') {
            Some((name, text)) => is_name(name) && !text.starts_with('='),
            None => is_name(part) && is_complete,
        };
        if starts_another && is_closed && !last.ends_with('\\') {
            found.push(part.into());
        } else {
            *last = format!("{},{part}", last.strip_suffix('\\').unwrap_or(last));
        }
    }
    found
}

/// Each of nvcc's flags with its value.
pub fn pairs(options: &[String]) -> Vec<(&str, Option<&str>)> {
    let known = [
        &INCLUDE_DIR[..],
        FORCED_HEADER,
        &ARCHITECTURE,
        &DEFINE,
        &UNDEFINE,
        PTXAS,
        &FRONT_END,
        &HOST_COMPILER,
        &OTHERS_WITH_VALUE,
        &NEEDLESS_WITH_VALUE,
    ]
    .concat();
    flags::pairs(options, &known)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn check(options: &[&str], expected: &str) {
        let options: Vec<_> = options.iter().map(|option| option.to_string()).collect();
        assert_eq!(translate(&options, Path::new("/root")).join(" "), expected);
    }

    #[test]
    fn nvcc_spellings_are_accepted() {
        check(&["-Xptxas -O2", "-std", "c++14", ""], "-Xptxas=-O2 -std=c++14");
        check(&["-I", "a", "-I/b"], "--include-path=/root/a --include-path=/b");
        check(&["-D", "A=1", "-DB=2", "--use_fast_math"], "-DA=1 -DB=2 --use_fast_math");
    }

    #[test]
    fn only_what_cannot_change_device_code_is_dropped() {
        check(&["-O0", "-O", "3", "-g", "-m64", "-t4", "--threads", "4", "-lcuda", "-L/x"], "");
        check(&["-G", "-lineinfo", "-Ofc=max"], "-G -lineinfo -Ofc=max");
        check(&["-Xcompiler", "-Wall,-DA=1,-fPIC,-U,B"], "-DA=1 -UB");
    }

    #[test]
    fn lists_are_split() {
        for list in ["-O2,-v", "-O2 -v", "\"-O2 -v\"", "-O2, -v"] {
            check(&["-Xptxas", list], "-Xptxas=-O2 -Xptxas=-v");
        }
        check(&["-UA,B", "-DA,B=1,C,D=x,E=2"], "-UA -UB -DA -DB=1 -DC -DD=x -DE=2");
        check(&["-DA=1\\,B"], "-DA=1,B");
        for one in ["-DA=1,2", "-DA=x,y", "-DT=p<a,b>", "-DF(a,b)=a", "-DS=\"a,b=c\""] {
            check(&[one], one);
        }
    }
}
