//! Splits a space into independent groups, and orders each group's parameters for early pruning.

use std::collections::BTreeMap;

use crate::expr::Node;
use crate::spec::SpaceSpec;

/// A restriction, or one operand of a restriction's `and`.
#[derive(Clone)]
pub struct Rule<'a> {
    /// Its place among the spec's restrictions.
    pub restriction: usize,
    pub node: &'a Node,
    /// The parameters that it reads and that have more than one value.
    pub reads: Vec<usize>,
}

/// Each group's parameters and rules. Rules that read no variable parameter form the first group.
pub fn split(spec: &SpaceSpec) -> Vec<(Vec<usize>, Vec<Rule<'_>>)> {
    let rules = rules(spec);
    let mut leaders: Vec<usize> = (0..spec.parameters.len()).collect();
    for pair in rules.iter().flat_map(|rule| rule.reads.windows(2)) {
        let (a, b) = (leader(&mut leaders, pair[0]), leader(&mut leaders, pair[1]));
        leaders[a.max(b)] = a.min(b);
    }
    let mut groups: BTreeMap<Option<usize>, (Vec<usize>, Vec<Rule>)> = BTreeMap::new();
    for parameter in (0..spec.parameters.len()).filter(|&at| length(spec, at) > 1) {
        groups.entry(Some(leader(&mut leaders, parameter))).or_default().0.push(parameter);
    }
    for rule in rules {
        let key = rule.reads.first().map(|&parameter| leader(&mut leaders, parameter));
        groups.entry(key).or_default().1.push(rule);
    }
    groups.into_values().collect()
}

/// The order in which to bind a group's parameters: always those of the rule that is cheapest to
/// complete, so that it prunes early and its parameters can be forgotten early.
pub fn order(spec: &SpaceSpec, members: &[usize], rules: &[Rule]) -> Vec<usize> {
    let mut order = Vec::new();
    let mut bound = vec![false; spec.parameters.len()];
    loop {
        let open = rules.iter().map(|rule| -> Vec<usize> {
            rule.reads.iter().copied().filter(|&parameter| !bound[parameter]).collect()
        });
        let choices = |open: &[usize]| open.iter().map(|&at| length(spec, at) as f64).product();
        let cheapest = open
            .filter(|open| !open.is_empty())
            .min_by(|a, b| f64::total_cmp(&choices(a), &choices(b)));
        let Some(mut next) = cheapest else { break };
        next.sort_by_key(|&parameter| length(spec, parameter));
        next.iter().for_each(|&parameter| bound[parameter] = true);
        order.extend(next);
    }
    order.extend(members.iter().filter(|&&parameter| !bound[parameter]));
    order
}

fn rules(spec: &SpaceSpec) -> Vec<Rule<'_>> {
    let mut rules = Vec::new();
    for (restriction, expr) in spec.restrictions.iter().enumerate() {
        let mut pending = vec![expr.node()];
        while let Some(node) = pending.pop() {
            if let Node::And(operands) = node {
                pending.extend(operands.iter().rev());
            } else {
                let reads = node.slots().into_iter().filter(|&at| length(spec, at) > 1).collect();
                rules.push(Rule { restriction, node, reads });
            }
        }
    }
    rules
}

fn length(spec: &SpaceSpec, parameter: usize) -> usize {
    spec.parameters.get(parameter).map_or(0, |parameter| parameter.values.len())
}

fn leader(leaders: &mut [usize], mut parameter: usize) -> usize {
    while leaders[parameter] != parameter {
        leaders[parameter] = leaders[leaders[parameter]];
        parameter = leaders[parameter];
    }
    parameter
}
