//! Brings a configuration to a source that is never edited, as Kernel Tuner's users expect it.

use std::path::Path;
use std::{fs, io};

use super::reach::Reach;
use super::scan::splice;
use super::sources::{stays_below, write_below};

pub type Define = (String, String);

pub fn is_unroll_factor(name: &str) -> bool {
    name.contains("loop_unroll_factor")
}

pub fn macros<'a>(defines: impl IntoIterator<Item = &'a Define>) -> String {
    defines.into_iter().map(|(name, text)| format!("#define {name} {text}\n")).collect()
}

/// CUDA does not expand macros in `#pragma unroll`, so unroll factors become constants.
pub fn cuda_prelude(defines: &[Define]) -> String {
    let line = |define: &Define| match define {
        (name, _) if !is_unroll_factor(name) => macros([define]),
        (_, text) if text == "0" => String::new(),
        (name, text) => format!("constexpr int {name} = {text};\n"),
    };
    defines.iter().map(line).collect()
}

/// The unroll factors that leave the choice to the compiler.
pub fn zero_unroll_factors(defines: &[Define]) -> Vec<&str> {
    let zero = defines.iter().filter(|(name, text)| is_unroll_factor(name) && text == "0");
    zero.map(|(name, _)| name.as_str()).collect()
}

/// Blanks each `#pragma unroll NAME`, keeping the line numbers.
pub fn without_unroll_pragmas(text: &str, names: &[&str]) -> String {
    let mut result = String::with_capacity(text.len());
    let mut logical_line = String::new();
    for line in text.split_inclusive('\n') {
        logical_line.push_str(line);
        if line.trim_ascii_end().ends_with('\\') {
            continue;
        }
        match after_unroll_pragma(&splice(&logical_line), names) {
            Some(rest) => {
                result.push_str(&"\n".repeat(logical_line.lines().count() - 1));
                result.push_str(rest);
            }
            None => result.push_str(&logical_line),
        }
        logical_line.clear();
    }
    result + &logical_line
}

/// The comment or line end that follows such a pragma.
fn after_unroll_pragma<'a>(line: &'a str, names: &[&str]) -> Option<&'a str> {
    let end = ["//", "/*", "\n"].iter().filter_map(|mark| line.find(mark)).min();
    let (code, rest) = line.split_at(end.unwrap_or(line.len()));
    let mut factor = code;
    for word in ["#", "pragma", "unroll"] {
        factor = factor.trim_start().strip_prefix(word)?;
    }
    let name = factor.trim_matches(|c: char| c.is_whitespace() || c == '(' || c == ')');
    (names.contains(&name) && !factor.starts_with(name)).then_some(rest)
}

/// The defines that a system header may use as names of its own, such as `x`, `n` and `size`.
/// Names in capitals or with a leading underscore are how one talks to a header, and stay.
pub fn clashing<'a>(defines: &'a [Define], reach: &Reach) -> Vec<&'a Define> {
    let is_ordinary = |name: &str| {
        !name.starts_with('_') && (name.len() == 1 || name.bytes().any(|c| c.is_ascii_lowercase()))
    };
    let clashes = |(name, _): &&Define| {
        is_ordinary(name)
            && reach.system.iter().any(|file| file.words.contains(name.as_str()))
            && !reach.own.iter().any(|file| file.undefined.contains(name))
    };
    defines.iter().filter(clashes).collect()
}

/// Fills a directory with stand-ins for the system headers that the source includes. Each hides
/// these defines while it includes the real header.
pub fn write_shields(directory: &Path, hidden: &[&Define], reach: &Reach) -> io::Result<()> {
    if directory.exists() {
        fs::remove_dir_all(directory)?;
    }
    let hide: String = hidden.iter().map(|(name, _)| format!("#undef {name}\n")).collect();
    let restore = macros(hidden.iter().copied());
    for header in reach.system_headers.iter().filter(|header| stays_below(header)) {
        let real = format!("#include_next <{header}>\n");
        let text = format!(
            "#ifdef KTUNE_SHIELDED\n{real}#else\n#define KTUNE_SHIELDED\n\
             {hide}{real}{hide}{restore}#undef KTUNE_SHIELDED\n#endif\n"
        );
        write_below(directory, header, &text)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unroll_factors_are_constants_in_cuda() {
        let defines =
            [("tile", "2"), ("loop_unroll_factor_a", "4"), ("my_loop_unroll_factor", "0")]
                .map(|(name, text)| (name.to_owned(), text.to_owned()));
        assert_eq!(
            cuda_prelude(&defines),
            "#define tile 2\nconstexpr int loop_unroll_factor_a = 4;\n"
        );
        assert_eq!(zero_unroll_factors(&defines), ["my_loop_unroll_factor"]);
    }

    #[test]
    fn only_the_named_pragmas_go() {
        let text = "#pragma unroll a\n # pragma unroll(a) /* why\n*/\n#pragma unroll ab\n\
                    #pragma \\\n unroll a\r\n#pragma unrolla\n#pragma unroll a";
        let expected = "\n/* why\n*/\n#pragma unroll ab\n\n\n#pragma unrolla\n";
        assert_eq!(without_unroll_pragmas(text, &["a"]), expected);
    }
}
