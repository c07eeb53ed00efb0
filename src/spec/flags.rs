//! Splits compiler options into flags and their values.

pub const FORCED_HEADER: &[&str] = &["-include", "--pre-include"];
pub const PTXAS: &[&str] = &["-Xptxas", "--ptxas-options"];

/// Each flag of `with_value` with its value, whether that is attached, follows `=` or a space, or
/// is the next option. Any other option is returned whole, with no value.
pub fn pairs<'a>(
    options: impl IntoIterator<Item = &'a String>,
    with_value: &[&'a str],
) -> Vec<(&'a str, Option<&'a str>)> {
    let mut options =
        options.into_iter().map(|option| option.trim()).filter(|option| !option.is_empty());
    let mut pairs = Vec::new();
    while let Some(option) = options.next() {
        let split = with_value.iter().find_map(|&flag| {
            let rest = option.strip_prefix(flag)?;
            let may_attach = match flag {
                // Longer options, such as `-Ofc`, start with these.
                "-O" | "-t" => rest.bytes().all(|byte| byte.is_ascii_digit()),
                "-isystem" | "-include" => true,
                _ => rest.is_empty() || flag.len() == 2,
            };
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
