//! The C that calls a kernel from an array of arguments, and checks their types.
//!
//! C cannot name a parameter's type. So the real call passes buffers as `void *`. A second call,
//! which never runs, passes their true types, and we read the compiler's warnings about it. They
//! cannot be errors, because a buffer of floats is valid for a pointer to structures or to rows.

use super::{ENTRY_PREFIX, typed_argument, wrong_count, wrong_type};
use crate::spec::{ArgumentType, ElementType, Recipe};

/// Diagnostics name the kernel by this file name and its number, and the argument by the line.
const CHECK: &str = "<check of kernel ";

const PRAGMAS: &str = "\
#pragma GCC diagnostic ignored \"-Wpragmas\"
#pragma GCC diagnostic ignored \"-Wmissing-prototypes\"
#pragma GCC diagnostic ignored \"-Wmissing-declarations\"
#pragma GCC diagnostic warning \"-Wincompatible-pointer-types\"
#pragma GCC diagnostic error \"-Wint-conversion\"
#pragma GCC diagnostic error \"-Wconversion\"
#pragma GCC diagnostic error \"-Wfloat-conversion\"
#pragma GCC diagnostic ignored \"-Wsign-conversion\"
#pragma GCC diagnostic ignored \"-Wpointer-sign\"
";

pub fn write(recipe: &Recipe) -> String {
    let kernels = recipe.kernels.iter().zip(&recipe.signatures).enumerate();
    let entries =
        kernels.map(|(at, (kernel, signature))| entry(at, kernel, signature, recipe.returns_time));
    format!("{PRAGMAS}{}", entries.collect::<String>())
}

fn entry(number: usize, kernel: &str, signature: &[ArgumentType], returns_time: bool) -> String {
    let arguments = |text: fn(usize, ArgumentType) -> String, separator| {
        let texts = signature.iter().enumerate().map(|(at, &argument)| text(at, argument));
        texts.collect::<Vec<_>>().join(separator)
    };
    let (checked, passed) = (arguments(checked, ",\n"), arguments(passed, ", "));
    let result = if returns_time { "return (float)" } else { "(void)" };
    // The volatile pointer keeps the optimiser from deleting a kernel whose result is unused.
    format!(
        "#line 1 \"<call from the spec>\"
__attribute__((__visibility__(\"default\"))) float {ENTRY_PREFIX}{number}(void **ktune_arguments) {{
  __typeof__({kernel}) *volatile ktune_kernel = {kernel};
#line 1 \"{CHECK}{number}>\"
  if (0) (void)ktune_kernel(
{checked});
#line 1 \"<call from the spec>\"
  (void)ktune_arguments;
  {result}ktune_kernel({passed});
  return 0;
}}
"
    )
}

fn checked(at: usize, argument: ArgumentType) -> String {
    if argument.pointer { typed_argument(at, argument) } else { passed(at, argument) }
}

fn passed(at: usize, argument: ArgumentType) -> String {
    match argument {
        ArgumentType { pointer: true, .. } => format!("ktune_arguments[{at}]"),
        ArgumentType { element: ElementType::F16, .. } => {
            format!("*(_Float16 *)ktune_arguments[{at}]")
        }
        ArgumentType { element: ElementType::Bf16, .. } => {
            format!("*(__bf16 *)ktune_arguments[{at}]")
        }
        _ => typed_argument(at, argument),
    }
}

/// The mismatches between the spec's arguments and the kernel. None if the source itself has
/// errors.
pub fn mismatch(recipe: &Recipe, log: &str) -> Option<String> {
    let lines: Vec<_> = log.lines().collect();
    let first_error = lines.iter().find(|line| line.contains(": error: "));
    if first_error.is_some_and(|line| !line.starts_with(CHECK)) {
        return None;
    }
    let parse_line = |(position, line): (usize, &&str)| {
        let (number, rest) = line.strip_prefix(CHECK)?.split_once(">:")?;
        let number: usize = number.parse().ok()?;
        let (kernel, signature) = (recipe.kernels.get(number)?, recipe.signatures.get(number)?);
        if rest.contains("too many arguments") || rest.contains("too few arguments") {
            return Some(wrong_count(kernel, signature.len()));
        }
        let at = rest.split_once(':')?.0.parse::<usize>().ok()?.checked_sub(2)?;
        let argument = *signature.get(at)?;
        let mut diagnostic =
            lines[position + 1..].iter().take_while(|line| !line.contains(": warning: "));
        let expected =
            expected_type(line).or_else(|| diagnostic.find_map(|line| expected_type(line)));
        let is_wrong = rest.contains(": error: ")
            || (rest.contains("incompatible pointer")
                && expected.is_some_and(|name| is_other_number_type(name, argument.element)));
        let takes = expected.map(|name| format!(" ({name})")).unwrap_or_default();
        is_wrong.then(|| wrong_type(kernel, at, argument) + &takes)
    };
    let problems: Vec<_> = lines.iter().enumerate().filter_map(parse_line).collect();
    (!problems.is_empty()).then(|| problems.join("\n"))
}

/// The parameter's type in GCC's or Clang's words, with typedefs resolved.
fn expected_type(line: &str) -> Option<&str> {
    let (_, rest) = line
        .split_once("note: expected '")
        .or_else(|| line.split_once("to parameter of type '"))?;
    let (name, rest) = rest.split_once('\'')?;
    let resolved = rest.strip_prefix(" {aka '").or_else(|| rest.strip_prefix(" (aka '"));
    resolved.map_or(Some(name), |resolved| resolved.split('\'').next())
}

/// Whether this type is certainly a pointer to another type of number.
fn is_other_number_type(pointer: &str, element: ElementType) -> bool {
    let has = |name| crate::spec::scan::words(pointer).any(|word| word == name);
    let kinds = [
        ("double", 8, true),
        ("float", 4, true),
        ("short", 2, false),
        ("long", 8, false),
        ("int", 4, false),
    ];
    let kind = kinds.into_iter().find(|(name, ..)| has(*name));
    kind.is_some_and(|(_, bytes, float)| {
        bytes != element.bytes() || (bytes > 2 && float != element.is_float())
    })
}
