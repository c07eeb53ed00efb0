use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

struct Everything;

impl Observer for Everything {
    fn knows(&self, _name: &str) -> bool {
        false
    }

    fn wants(&mut self, file: &Dependency) -> bool {
        !is_system(&file.path) && !file.name.ends_with(crate::dependency::ON_PATH)
    }
}

struct Project(tempfile::TempDir);

impl Project {
    /// A file that starts with `#!` is executable.
    fn new(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(&path, text).unwrap();
            let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        }
        Self(root)
    }

    fn finder(&self) -> Finder {
        Finder::new(&self.0.path().canonicalize().unwrap())
    }

    /// The line's files in order of name, with `?` after one that is only named and `>` before
    /// an output.
    fn files(&self, line: &str) -> String {
        describe(self.finder().of_line(line, &mut Everything))
    }
}

fn describe(mut files: Vec<Dependency>) -> String {
    files.sort_by(|a, b| a.name.cmp(&b.name));
    let word = |file: &Dependency| match file.role {
        Role::Read => file.name.clone(),
        Role::Named => format!("{}?", file.name),
        Role::Written => format!(">{}", file.name),
    };
    files.iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_program_is_found_behind_any_launcher() {
    let project =
        Project::new(&[("bin/go", "#!/bin/sh\n. ./lib.sh"), ("lib.sh", ""), ("test", "")]);
    for line in [
        "bin/go",
        "A=1 env -u B C=2 timeout 5 ./bin/go",
        "srun -n 2 --exclusive bin/go",
        "bash -o pipefail -ec 'true && exec bin/go'",
        "PATH=$PWD/bin:$PATH nice -n 3 go",
        "(cd bin; true); for name in go; do sh bin/$name; done",
        "mkdir out && cd out && cd ../bin && cd - && cd .. && sh bin/go",
        "f() { cd /; PATH=; shift; }\nfunction g { cd /; }; bin/go",
        "x=$(sh \"${NOT_SET_ANYWHERE:-bin/go}\")",
    ] {
        assert_eq!(project.files(line), "bin/go lib.sh", "{line}");
    }
    assert_eq!(project.files("mkdir new && cd new && sh ../lib.sh"), "lib.sh");
    assert_eq!(project.files("echo bin/go # sh bin/go"), "");
}

#[test]
fn scripts_are_followed_through_their_own_directory_and_arguments() {
    let project = Project::new(&[
        (
            "s/run.sh",
            "here=$(cd \"$(dirname \"$0\")\" && pwd)\n. \"$here/a.sh\"\ncat \"in/$1.txt\"",
        ),
        ("s/a.sh", "source \"${BASH_SOURCE[0]%/*}/b.sh\"\nsh $0"),
        ("s/b.sh", ""),
        ("in/x.txt", ""),
        ("in/y.txt", ""),
    ]);
    assert_eq!(project.files("bash s/run.sh x"), "in/x.txt s/a.sh s/b.sh s/run.sh");
}

#[test]
fn inputs_are_told_from_outputs_where_the_text_shows_it() {
    let names = ["a", "b", "c", "d", "e", "f", "set/1.csv"].map(|name| (name, ""));
    let project = Project::new(&names);
    assert_eq!(project.files("sim <a --config=b c -o d >>e | tee f"), "a b c? >d >e >f");
    assert_eq!(project.files("cat a; sim; cat b; echo > c; cat c"), "a b? >c");
    assert_eq!(project.files("sim set/ . .. /dev/null"), "set?");
    assert_eq!(project.files("wc set/*.csv"), "set/*.csv? set/1.csv");
}

#[test]
fn code_on_standard_input_is_followed() {
    let project =
        Project::new(&[("a.sh", ". ./b.sh"), ("b.sh", ""), ("a.py", "import b"), ("b.py", "")]);
    for line in ["bash < a.sh", "cat a.sh | sh", "sh <<E | wc\nsh a.sh\nE", "trap 'sh a.sh' EXIT"] {
        assert_eq!(project.files(line), "a.sh b.sh", "{line}");
    }
    for line in ["python3 < a.py", "env python3 - <<'E'\nimport a\nE\ntrue"] {
        assert_eq!(project.files(line), "a.py b.py", "{line}");
    }
    assert_eq!(project.files("cat <<E\nsh a.sh\nE"), "");
}

#[test]
fn names_made_by_braces_and_seq_are_found() {
    let project = Project::new(&[("p1", ""), ("p2", ""), ("p3", ""), ("p01", "")]);
    for line in [
        "cat p{1,2}",
        "for i in {1..2}; do sh p$i; done",
        "for i in $(seq 2); do sim < p${i}; done",
    ] {
        assert_eq!(project.files(line).replace('?', ""), "p1 p2", "{line}");
    }
    assert_eq!(project.files("cat p{01..99999999999} 'p{1,2}'"), "p01");
}

#[test]
fn perl_modules_and_pythons_other_ways_to_name_a_file_are_followed() {
    let python = "Path('c.json').read_text()\nsubprocess.run([sys.executable, 'b.py'])";
    let project = Project::new(&[
        ("a.pl", "use strict; use My::Near;"),
        ("lib/My/Near.pm", "require Far;"),
        ("Far.pm", ""),
        ("a.py", python),
        ("b.py", ""),
        ("c.json", ""),
    ]);
    assert_eq!(project.files("perl -Ilib a.pl"), "Far.pm a.pl lib/My/Near.pm");
    assert_eq!(project.files("python3 a.py"), "a.py b.py c.json?");
}

#[test]
fn python_imports_are_followed() {
    let project = Project::new(&[
        ("app/main.py", "import os, near as n\nfrom pkg.sub import (\n  leaf,  # x\n  thing)"),
        ("app/near.py", "def f():\n    import deep\nopen('table.txt')\nopen('log.txt', 'a')"),
        ("app/deep.py", "import near"),
        ("app/unused.py", ""),
        ("app/pkg/__init__.py", ""),
        ("app/pkg/__main__.py", "from . import top"),
        ("app/pkg/top.py", ""),
        ("app/pkg/sub/leaf.py", "from ..top import x"),
        ("table.txt", ""),
        ("log.txt", ""),
    ]);
    let expected = "app/deep.py app/main.py app/near.py app/pkg/__init__.py app/pkg/sub/leaf.py \
                    app/pkg/top.py >log.txt table.txt?";
    assert_eq!(project.files("python3 -u app/main.py"), expected);
    assert_eq!(project.files("torchrun --nproc-per-node 2 app/main.py"), expected);
    let package = "app/pkg/__init__.py app/pkg/__main__.py app/pkg/top.py";
    assert_eq!(project.files("cd app && python -m pkg"), package);
    assert_eq!(project.files("PYTHONPATH=app python -c 'import unused'"), "app/unused.py");
}

#[test]
fn a_compiler_lists_headers_that_the_text_hides() {
    let project = Project::new(&[
        ("k.c", "#include NAME\n#if N == 99\n#include \"rare.h\"\n#endif"),
        ("inc/by macro.h", "#include <deep.h>"),
        ("sys/deep.h", ""),
        ("rare.h", ""),
        ("lib/libm2.a", ""),
        ("k", ""),
    ]);
    let line = "cc -isystem sys -Iinc '-DNAME=\"by macro.h\"' k.c -Llib -lm2 -MD -o k";
    assert_eq!(project.files(line), "inc/by macro.h >k k.c lib/libm2.a rare.h sys/deep.h");
    assert!(!project.0.path().join("k.d").exists());
}

#[test]
fn make_lists_what_its_goal_needs_and_runs_no_recipe() {
    let makefile = "include rules.mk\n-include a.d\nprog: $(patsubst %.c,%.o,$(shell ls *.c))\n\
                    \t$(MAKE) -C sub && touch ran\nother: other.txt\n\tcp $< $@\n\
                    a.d: a.c\n\tcc -MM a.c > $@; touch ran\n";
    let project = Project::new(&[
        ("p/build.mk", makefile),
        ("p/rules.mk", "%.o: %.c\n\tcc -c $< -o $@\n%.txt: ;\n"),
        ("p/a.c", "#include \"a.h\""),
        ("p/a.h", ""),
        ("p/a.o", ""),
        ("p/a.d", "a.o: listed.txt\n"),
        ("p/listed.txt", ""),
        ("p/other.txt", ""),
        ("p/sub/Makefile", "all: $(PART).txt\n"),
        ("p/sub/x.txt", ""),
    ]);
    let expected =
        "p/a.c >p/a.d p/a.h >p/a.o p/build.mk p/listed.txt p/rules.mk p/sub/Makefile p/sub/x.txt";
    assert_eq!(project.files("make -j$(nproc) -C p -f build.mk PART=x prog"), expected);
    assert!(!project.0.path().join("p/ran").exists());
}

#[test]
fn a_programs_own_shared_library_counts() {
    let project = Project::new(&[
        ("main.c", "int f(void); int main(void) { return f(); }"),
        ("f.c", "int f(void) { return 0; }"),
    ]);
    let build = "cc -shared -fPIC f.c -o libf.so && cc main.c -L. -lf -o main";
    let mut shell = std::process::Command::new("sh");
    assert!(shell.args(["-c", build]).current_dir(project.0.path()).status().unwrap().success());
    assert_eq!(project.files("LD_LIBRARY_PATH=. ./main"), "libf.so main");
}

#[test]
fn a_cmake_project_counts_without_its_build_directory() {
    let project = Project::new(&[
        ("CMakeLists.txt", ""),
        ("src/a.cpp", ""),
        ("notes.md", ""),
        ("build/CMakeCache.txt", ""),
        ("build/id.c", ""),
    ]);
    assert_eq!(project.files("cmake -S . -B elsewhere -DN=1"), "CMakeLists.txt src/a.cpp");
}

#[test]
fn a_long_list_still_finds_each_lines_files() {
    let project = Project::new(&[("run.sh", ". ./lib.sh"), ("lib.sh", ""), ("7", ""), ("d8", "")]);
    let mut finder = project.finder();
    finder.steps = EXACT_STEPS + 1;
    for number in 0..300 {
        let files = finder.of_line(&format!("sh run.sh {number}"), &mut Everything);
        assert_eq!(describe(files), if number == 7 { "7? lib.sh run.sh" } else { "lib.sh run.sh" });
    }
    assert_eq!(describe(finder.of_line("sh run.sh d8", &mut Everything)), "d8? lib.sh run.sh");
}

#[test]
fn scripts_that_call_each_other_without_end_are_given_up() {
    let project = Project::new(&[("a.sh", "x='eval $x; eval $x'\neval $x\nsh a.sh")]);
    assert_eq!(project.files("sh a.sh"), "a.sh");
    assert_eq!(project.files(&format!("{}a{}", "$(".repeat(5000), ")".repeat(5000))), "");
}

proptest::proptest! {
    #[test]
    fn any_line_is_accepted(
        line in "((sh|python|cc|cp|env|cd|for|in|done|shift|-c|-m|-o) |[é1 \\\\\n'\"`$(){}<>&;=*~/:%,.-]){0,16}"
    ) {
        Project::new(&[]).files(&line);
    }
}
