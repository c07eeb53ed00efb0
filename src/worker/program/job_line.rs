//! Runs a line of a job list as the user's shell would.

use std::env;
use std::path::PathBuf;

use crate::process::find_program;

/// Bash's own commands and reserved words that are plain words. `true` and `false` are left out,
/// because the programs of those names do the same.
const BUILT_IN: &str = ". : alias bg bind break builtin caller case cd command compgen complete \
    compopt continue coproc declare dirs disown do done echo elif else enable esac eval exec exit \
    export fc fg fi for function getopts hash help history if in jobs kill let local logout \
    mapfile popd printf pushd pwd read readarray readonly return select set shift shopt source \
    suspend test then time times trap type typeset ulimit umask unalias unset until wait while";

pub struct LineRunner {
    bash: Option<PathBuf>,
    /// Bash reads this file at its start, which may change what any command means.
    has_startup_file: bool,
}

impl LineRunner {
    pub fn find() -> Self {
        Self {
            bash: find_program("bash").or_else(|| find_program("/bin/bash")),
            has_startup_file: env::var_os("BASH_ENV").is_some_and(|path| !path.is_empty()),
        }
    }

    pub fn in_shell(&self, line: &str) -> Vec<String> {
        match self.bash.as_ref().and_then(|path| path.to_str()) {
            // Under ssh, bash would otherwise read ~/.bashrc for each job.
            Some(bash) => [bash, "--norc", "-c", "--", line].map(String::from).into(),
            None => ["/bin/sh", "-c", line].map(String::from).into(),
        }
    }

    /// The program and its arguments, if a shell would only split the line and start them.
    /// Starting bash takes longer than a very short job does.
    pub fn without_shell(&self, line: &str) -> Option<Vec<String>> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" _./=:,@+-".contains(&byte);
        let program = line.split(' ').next()?;
        let is_program = !self.has_startup_file
            && line.bytes().all(is_plain)
            && !program.contains('=')
            && !BUILT_IN.split(' ').any(|word| word == program)
            && !["%%", "()"]
                .iter()
                .any(|end| env::var_os(format!("BASH_FUNC_{program}{end}")).is_some());
        is_program.then(|| line.split_ascii_whitespace().map(String::from).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_program_with_plain_arguments_does_without_a_shell() {
        let runner = LineRunner { bash: None, has_startup_file: false };
        assert_eq!(runner.without_shell("./a  --rate=0.1").unwrap(), ["./a", "--rate=0.1"]);
        for line in ["A=1 ./a", "time ./a", ". job.sh", "./a ~", "./a *", "./a {1,2}", "./a # b"] {
            assert_eq!(runner.without_shell(line), None, "{line}");
        }
        assert_eq!(runner.in_shell("./a"), ["/bin/sh", "-c", "./a"]);
    }
}
