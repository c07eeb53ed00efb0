//! Neither the cache nor a resumed run reuses a result after a file that the build read changes.

use std::process::Command;

use crate::support::{Finished, Sandbox};

/// The kernel's time is `VALUE`, which each test defines in its own way.
struct Project {
    sandbox: Sandbox,
    environment: Vec<(&'static str, String)>,
}

impl Project {
    /// `ROOT` stands for the sandbox, in which the spec is `work/spec.yaml`.
    fn new(before: &str, kernel: &str) -> Self {
        let project = Self { sandbox: Sandbox::new(), environment: Vec::new() };
        project.write("work/src/k.c", &format!("{before}\nfloat k(void) {{ return VALUE; }}\n"));
        project.write(
            "work/spec.yaml",
            &format!(
                "kernel: {{name: k, file: src/k.c, returns_time: true, {kernel}}}\n\
                 parameters: {{x: [1]}}\niterations: 1\nfinalists: 0\n"
            ),
        );
        project
    }

    fn with_root(&self, text: &str) -> String {
        text.replace("ROOT", self.sandbox.root().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        self.sandbox.write(name, self.with_root(text));
    }

    fn set(&mut self, name: &'static str, value: &str) {
        self.environment.push((name, self.with_root(value)));
    }

    /// Makes a static or a shared library whose `value()` gives this.
    fn library(&self, name: &str, value: u8) {
        self.write("value.c", &format!("int value(void) {{ return {value}; }}"));
        let path = self.sandbox.write(name, "");
        let script = match name.ends_with(".a") {
            true => "cc -fPIC -c value.c && rm \"$0\" && ar rc \"$0\" value.o",
            false => "cc -fPIC -shared value.c -o \"$0\"",
        };
        let mut command = Command::new("sh");
        Finished::of(command.args(["-c", script]).arg(path).current_dir(self.sandbox.root()))
            .expect(0);
    }

    #[track_caller]
    fn tune(&self, value: u8, reused: u64) -> Finished {
        let mut command = self.sandbox.command("tune work/spec.yaml --output run --json");
        let finished = Finished::of(command.envs(self.environment.clone())).expect(0);
        let summary = finished.json();
        let found = (summary["best"]["objective"].as_f64(), summary["reused"].as_u64());
        assert_eq!(found, (Some(value.into()), Some(reused)), "{}", finished.stderr);
        finished
    }

    /// `put` makes `VALUE` the number that it is given.
    #[track_caller]
    fn follows(&self, name: &str, put: impl Fn(u8)) {
        put(2);
        self.tune(2, 0);
        self.tune(2, 1);
        put(3);
        self.tune(3, 0).says(name);
    }

    #[track_caller]
    fn follows_text(&self, file: &str, text: &str) {
        let name = file.rsplit('/').next().unwrap();
        self.follows(name, |value| self.write(file, &text.replace('N', &value.to_string())));
    }

    /// Its bytes are not text.
    #[track_caller]
    fn follows_table(&self, file: &str) {
        let name = file.rsplit('/').next().unwrap();
        self.follows(name, |value| drop(self.sandbox.write(file, [value, 0, 0, 0xff])));
    }
}

const CALLS_VALUE: &str = "int value(void);\n#define VALUE value()";

fn embedding(directive: &str) -> String {
    format!(
        "#define TEXT(x) #x\n#define NUMBER(x) TEXT(x)\n\
         #define EMBED(file) asm(\".pushsection .rodata; table: {directive} \\\"\" file \"\\\"; .popsection\");\n\
         extern const char table[] __attribute__((visibility(\"hidden\")));\n#define VALUE *table\n"
    )
}

#[test]
fn a_header_in_a_system_directory_counts_with_those_that_it_includes() {
    let project = Project::new("#include <outer.h>", "options: [-isystem, ../vendor]");
    project.write("vendor/outer.h", "#include \"inner.h\"");
    project.follows_text("vendor/inner.h", "#define VALUE N");
}

#[test]
fn the_search_path_counts() {
    let mut project = Project::new("#include <value.h>", "");
    project.write("two/value.h", "#define VALUE 2");
    project.write("three/value.h", "#define VALUE 3");
    project.set("C_INCLUDE_PATH", "ROOT/two:ROOT/three");
    project.tune(2, 0);
    project.set("C_INCLUDE_PATH", "ROOT/two:ROOT/three:ROOT/unrelated");
    project.tune(2, 1);
    project.set("C_INCLUDE_PATH", "ROOT/three:ROOT/two");
    project.tune(3, 0).says("which headers and libraries are found");
}

#[test]
fn a_header_that_a_macro_names_counts() {
    let source = "#define IN(name) <name.h>\n#include IN(value)";
    let mut project = Project::new(source, "");
    project.set("CPATH", "ROOT/site");
    project.follows_text("site/value.h", "#define VALUE N");
}

#[test]
fn options_in_the_compilers_variable_count() {
    let mut project = Project::new("", "");
    project.set("CC", "cc -DVALUE=2");
    project.tune(2, 0);
    project.set("CC", "cc -DVALUE=3");
    project.tune(3, 0).says("compiler settings");
    project.set("CC", "cc @ROOT/flags");
    project.write("flags", "-DVALUE=4");
    project.tune(4, 0);
    project.write("flags", "-DVALUE=5");
    project.tune(5, 0);
}

#[test]
fn a_file_of_options_counts_and_its_paths_are_from_the_spec() {
    let project = Project::new("#include <one.h>", "options: ['@outer.rsp']");
    project.write("work/my headers/one.h", "#define UNIT 1");
    project.write("work/outer.rsp", "-I 'my headers'\n@inner.rsp\n");
    project.follows("inner.rsp", |n| project.write("work/inner.rsp", &format!("-DVALUE={n}*UNIT")));
    project.write("work/inner.rsp", "@outer.rsp");
    project.sandbox.run("check work/spec.yaml").expect(2).says("names itself");
}

#[test]
fn a_static_library_counts_wherever_the_linker_finds_it() {
    let mut project = Project::new(CALLS_VALUE, "options: [-lvalue]");
    project.set("LIBRARY_PATH", "ROOT/early:ROOT/late");
    project.follows("libvalue.a", |value| project.library("late/libvalue.a", value));
    project.library("early/libvalue.a", 4);
    project.tune(4, 0);
}

#[test]
fn the_shared_library_that_is_loaded_counts() {
    let mut project = Project::new(CALLS_VALUE, "options: [-LROOT/linked, -lvalue]");
    project.follows("libvalue.so", |value| project.library("linked/libvalue.so", value));
    project.library("module/libvalue.so", 4);
    project.set("LD_LIBRARY_PATH", "ROOT/module");
    project.tune(4, 0);
}

#[test]
fn a_library_that_a_parameter_names_counts() {
    let project = Project::new(CALLS_VALUE, "options: ['-Wl,-LROOT/site', '-lvalue{x}']");
    project.follows("libvalue1.a", |value| project.library("site/libvalue1.a", value));
}

#[test]
fn an_embedded_file_is_found_from_the_spec_or_beside_the_source() {
    for (name, file) in [
        ("\"../data/a table.bin\"", "data/a table.bin"),
        ("\"table.bin\"", "work/src/table.bin"),
        ("\"tables/of_\" NUMBER(x) \".bin\"", "work/tables/of_1.bin"),
    ] {
        Project::new(&format!("{}EMBED({name})", embedding(".incbin")), "").follows_table(file);
    }
}

#[test]
fn a_file_that_only_the_assembler_can_name_counts() {
    let source = format!("{}EMBED(\"ROOT/site/\" NUMBER(x))", embedding(".incbin"));
    Project::new(&source, "").follows_table("site/1");
}

#[test]
fn a_file_that_the_assembler_includes_may_embed_another() {
    let project = Project::new(&format!("{}EMBED(\"more.s\")", embedding(".include")), "");
    project.write("work/more.s", ".incbin \"table.bin\"\n");
    project.follows_table("work/table.bin");
}

#[test]
fn a_binary_that_depends_on_such_files_is_still_cached() {
    let source = format!("{}EMBED(\"table.bin\")", embedding(".incbin"));
    let project = Project::new(&source, "options: [-lm]");
    project.sandbox.write("work/table.bin", [2]);
    project.sandbox.run("compile work/spec.yaml").expect(0);
    project.tune(2, 0);
    assert!(project.sandbox.read("run/journal.jsonl").contains("\"cached\":true"));
}
