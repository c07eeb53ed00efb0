//! Reads the restrictions and the default configuration.

use super::reader::Reader;
use crate::expr::{CompareOp, Expr, Node, Value};
use crate::spec::flaw::Checked;
use crate::spec::geometry::Geometry;
use crate::spec::yaml::Yaml;
use crate::spec::yaml::values::read_value;
use crate::spec::{BackendKind, SpaceSpec};
use crate::task::Config;

pub fn at_size(
    reader: &mut Reader,
    root: &Yaml,
    backend: BackendKind,
    geometries: &[Geometry],
    size: usize,
) -> Checked<SpaceSpec> {
    let constants = reader.names.sizes[size].constants.clone();
    let mut scope = reader.names.parameter_scope();
    for (name, value) in &constants {
        scope.bind_constant(name, value.clone());
    }
    scope.forbid("sm_count", "the space must be the same on every GPU");
    let mut restrictions = Vec::new();
    for node in root.items_of("restrictions") {
        let restriction = reader.quota.parse(node, &scope)?;
        if let Some(value @ (Value::Str(_) | Value::List(_))) = restriction.as_constant() {
            return Err(node.flaw(value.is_not("a condition").to_string()));
        }
        restrictions.push(restriction);
    }
    let parameters = reader.layout.parameters;
    // Only what varies with the parameters, and with nothing else, can shape the space.
    let over_parameters = |expr: &Expr| {
        let constant = |slot: usize| {
            Some(Node::Const(constants.get(slot.checked_sub(parameters)?)?.1.clone()))
        };
        let node = expr.node().with_slots(&constant);
        node.slots()
            .last()
            .is_some_and(|&last| last < parameters)
            .then(|| Expr::from_node(&expr.to_string(), node))
    };
    let limit = root.optional("max_threads", |node| node.whole(1..=1_i64 << 20))?;
    if let Some(limit) = limit.or(backend.info().max_threads) {
        for threads in geometries.iter().filter_map(|geometry| over_parameters(&geometry.threads()))
        {
            let bound = vec![(CompareOp::Le, Node::Const(Value::Int(limit)))];
            let source = format!("{threads} <= {limit} (the most threads in a block)");
            restrictions.push(Expr::from_node(
                &source,
                Node::Compare(Box::new(threads.node().clone()), bound),
            ));
        }
    }
    let mut geometry: Vec<Expr> = Vec::new();
    for hint in
        geometries.iter().flat_map(Geometry::quantities).filter_map(|expr| over_parameters(&expr))
    {
        if geometry.iter().all(|known| known.node() != hint.node()) {
            geometry.push(hint);
        }
    }
    let threads = geometries.first().and_then(|geometry| over_parameters(&geometry.threads()));
    let values = reader.names.parameters.iter().map(|parameter| parameter.values.len());
    // Each size holds a copy of the parameters.
    reader.quota.take(root.get("sizes").unwrap_or(root), values.sum())?;
    Ok(SpaceSpec { parameters: reader.names.parameters.clone(), restrictions, geometry, threads })
}

pub fn default_config(reader: &mut Reader, root: &Yaml) -> Checked<Config> {
    let parameters = &reader.names.parameters;
    let mut config: Config = parameters.iter().map(|_| 0).collect();
    for entry in root.entries_of("default")? {
        let name = &*entry.name;
        let slot =
            parameters.iter().position(|parameter| parameter.name == name).ok_or_else(|| {
                let known = parameters.iter().map(|parameter| parameter.name.as_str());
                entry.flaw(format!("`{name}` is not a parameter")).suggest(name, known)
            })?;
        let value = read_value(&entry.value, &reader.names.shared, &mut reader.quota)?;
        let position = parameters[slot].values.iter().position(|listed| listed.equals(&value));
        let absent =
            || entry.value.flaw(format!("{} is not among the values of `{name}`", value.repr()));
        config.0[slot] = position.ok_or_else(absent)? as u32;
    }
    Ok(config)
}
