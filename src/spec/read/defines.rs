//! Decides which macros a kernel is compiled with.

use super::geometry::block_names;
use super::reader::Reader;
use crate::expr::Value;
use crate::spec::SourceFile;
use crate::spec::flaw::Checked;
use crate::spec::geometry::Geometry;
use crate::spec::kernel::{Define, GRID_NAMES};
use crate::spec::source::outline::Outline;
use crate::spec::template::{Piece, Template};
use crate::spec::words::{has_word, is_identifier};
use crate::spec::yaml::Yaml;

type Defines = Vec<(String, Define)>;

/// `geometry` is that of a single kernel; the stages of a pipeline have none in common.
pub fn read(
    reader: &mut Reader,
    root: &Yaml,
    geometry: Option<&Geometry>,
    sources: &[SourceFile],
) -> Checked<Defines> {
    let mut defines = match root.get("defines") {
        Some(map) => stated(reader, map)?,
        None => usual(reader, root, geometry)?,
    };
    // Booleans print as in Python, and to the preprocessor both `True` and `False` would be 0.
    let mut values = reader.names.parameters.iter().flat_map(|parameter| &parameter.values);
    let defines_them = |source: &SourceFile| {
        has_word(&source.text, "True") && Outline::of(&source.text).declares("True")
    };
    if values.any(|value| matches!(value, Value::Bool(_))) && !sources.iter().any(defines_them) {
        for (name, text) in [("True", "1"), ("False", "0")] {
            if defines.iter().all(|(known, _)| known != name) {
                defines.insert(0, (name.into(), Define::Text(Template::text(text))));
            }
        }
    }
    Ok(defines)
}

fn usual(reader: &Reader, root: &Yaml, geometry: Option<&Geometry>) -> Checked<Defines> {
    let parameters = &reader.names.parameters;
    let of_parameter = |slot| Define::Text(Template(vec![Piece::Slot(slot)]));
    let mut defines = Defines::new();
    if let Some(geometry) = geometry {
        defines.extend(
            GRID_NAMES.iter().enumerate().map(|(axis, &name)| (name.into(), Define::Grid(axis))),
        );
        for (name, size) in block_names(reader, root)?.into_iter().zip(&geometry.block) {
            let slot = parameters.iter().position(|parameter| parameter.name == name);
            if defines.iter().all(|(known, _)| *known != name) {
                defines
                    .push((name, slot.map_or_else(|| Define::Value(size.clone()), of_parameter)));
            }
        }
    }
    for (slot, parameter) in parameters.iter().enumerate() {
        if defines.iter().all(|(known, _)| *known != parameter.name) {
            defines.push((parameter.name.clone(), of_parameter(slot)));
        }
    }
    defines.push(("kernel_tuner".into(), Define::Text(Template::text("1"))));
    Ok(defines)
}

fn stated(reader: &mut Reader, map: &Yaml) -> Checked<Defines> {
    let defines = map.entries()?.iter().map(|entry| {
        let node = &entry.value;
        if !is_identifier(&entry.name) {
            return Err(entry.flaw(format!("`{}` cannot name a macro", entry.name)));
        }
        let define = if node.is_map() {
            node.allow_keys(&["value"])?;
            Define::Value(reader.expression(node.required("value")?)?)
        } else {
            let text = if map.get(&entry.name).is_some() { node.text()?.trim() } else { "" };
            if text.contains('\n') || (text.contains("//") && !text.contains('"')) {
                return Err(node
                    .flaw("a define is one line of C, in which `//` starts a comment")
                    .help("to compute it, write `{value: EXPRESSION}`"));
            }
            Define::Text(reader.substituted(node, text)?)
        };
        Ok((entry.name.to_string(), define))
    });
    defines.collect()
}
