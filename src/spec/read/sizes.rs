//! Reads `sizes`: a list of mappings, or a mapping of lists that stands for all their combinations.

use indexmap::IndexMap;

use crate::expr::{Scope, Value};
use crate::spec::Size;
use crate::spec::flaw::{Checked, Flaw};
use crate::spec::words::has_word;
use crate::spec::yaml::values::{fixed, read_constant, read_values};
use crate::spec::yaml::{Entry, Quota, Yaml};

const MOST_SIZES: usize = 256;

/// A value for each name.
type Row = Vec<(String, Value)>;

/// Where each constant that the sizes set is first named.
pub fn names(root: &Yaml) -> Checked<Vec<&Entry>> {
    let mut names = IndexMap::new();
    for size in root.items_of("sizes") {
        let entries = size.entries().map_err(|flaw| {
            flaw.help("write `sizes: {n: [1024, 4096]}` or `sizes: [{n: 1024}, {n: 4096}]`")
        })?;
        for entry in entries {
            names.entry(&entry.name).or_insert(entry);
        }
    }
    Ok(names.into_values().collect())
}

/// At least one. A spec with no `sizes` has one that sets nothing.
pub fn read(root: &Yaml, names: &[&Entry], scope: &Scope, quota: &mut Quota) -> Checked<Vec<Size>> {
    let Some(node) = root.get("sizes") else { return Ok(vec![Size::default()]) };
    if names.is_empty() || node.items().len() > MOST_SIZES {
        return Err(wrong_count(node));
    }
    let rows = if node.is_map() {
        combinations(node, scope, quota)?
    } else {
        let rows = node.items().iter().map(|size| row(root, size, names, scope, quota));
        rows.collect::<Checked<_>>()?
    };
    let mut sizes: Vec<Size> = Vec::new();
    for constants in rows {
        let settings: Vec<_> =
            constants.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let label = settings.join(",");
        if sizes.iter().any(|size| size.label == label) {
            return Err(node.flaw(format!("the size {label} is given twice")));
        }
        sizes.push(Size { label, constants, problem_size: Vec::new() });
    }
    Ok(sizes)
}

fn wrong_count(node: &Yaml) -> Flaw {
    node.flaw(format!("a spec has from 1 to {MOST_SIZES} sizes"))
}

fn combinations(node: &Yaml, scope: &Scope, quota: &mut Quota) -> Checked<Vec<Row>> {
    let mut rows = vec![Row::new()];
    for entry in node.entries()? {
        // A value cannot refer to its own constant, so `mesh: [mesh-1, mesh-2]` is text.
        let mut texts = entry.value.items().iter().filter_map(Yaml::as_text);
        let names_itself = texts.any(|text| has_word(text, &entry.name));
        let scope = if names_itself { &Scope::default() } else { scope };
        let values = read_values(&entry.value, scope, quota)?;
        if !(1..=MOST_SIZES).contains(&(rows.len() * values.len())) {
            return Err(wrong_count(node));
        }
        let extend = |row: &Row, value: &Value| {
            [&row[..], &[(entry.name.to_string(), value.clone())]].concat()
        };
        rows = rows.iter().flat_map(|row| values.iter().map(|value| extend(row, value))).collect();
    }
    Ok(rows)
}

fn row(
    root: &Yaml,
    size: &Yaml,
    names: &[&Entry],
    scope: &Scope,
    quota: &mut Quota,
) -> Checked<Row> {
    let settings = names.iter().map(|Entry { name, .. }| {
        let node =
            size.get(name).or_else(|| root.get("constants")?.get(name)).ok_or_else(|| {
                size.flaw(format!("this size gives no `{name}`, and `constants` has none"))
            })?;
        let value = match read_constant(node, scope, quota).and_then(|expr| fixed(node, &expr)) {
            // Such as 'mesh-1.msh', which only happens to hold a constant's name.
            Err(_) if node.is_quoted() => node.text()?.into(),
            value => value?,
        };
        Ok((name.to_string(), value))
    });
    settings.collect()
}
