//! T1's search, budget and objective.

use super::{Mapping, Translation, unquoted};
use crate::spec::flaw::Checked;

#[derive(Clone, Copy)]
enum Budget {
    Count,
    Seconds,
    Fraction,
}

const BUDGETS: &[(&str, Budget)] = &[
    ("ConfigurationCount", Budget::Count),
    ("TuningDuration", Budget::Seconds),
    ("ConfigurationFraction", Budget::Fraction),
];

impl Translation<'_> {
    pub(super) fn search(&mut self) -> Checked<()> {
        let t1 = self.t1;
        let (mut strategy, mut options) = (Mapping::at(t1), Mapping::at(t1));
        let mut name = None;
        if let Some(search) = t1.get("Search") {
            let stated = search.required("Name")?;
            name = match stated.text()?.to_lowercase().as_str() {
                "deterministic" => Some("brute_force".to_owned()),
                "random" => {
                    // With no budget, KTT goes through the whole space in random order.
                    if t1.get("Budget").is_none() {
                        options.set_text("fraction", "1.0", stated);
                    }
                    Some("random_sample".to_owned())
                }
                "profilebased" | "mcmc" => {
                    self.warnings.push(stated.flaw(format!(
                        "KTT's `{}` search is not available, so the default is used",
                        stated.text()?
                    )));
                    None
                }
                other => {
                    for attribute in search.items_of("Attributes") {
                        options.set(
                            attribute.required("Name")?.text()?,
                            attribute.required("Value")?.clone(),
                        );
                    }
                    Some(other.to_owned())
                }
            };
        }
        let mut limits = Mapping::at(t1);
        for budget in t1.items_of("Budget") {
            let value = budget.required("BudgetValue")?;
            match budget.required("Type")?.choice("budget", BUDGETS)? {
                Budget::Count => limits.set("max_evaluations", unquoted(value)),
                Budget::Seconds => {
                    limits.set_text("time_limit", &format!("{}s", value.number()?.ceil()), value)
                }
                Budget::Fraction
                    if name.get_or_insert("random_sample".into()) == "random_sample" =>
                {
                    options.set("fraction", unquoted(value));
                }
                Budget::Fraction => {
                    let flaw = budget
                        .flaw("only a random search takes a fraction, so this budget is left out");
                    self.warnings.push(flaw.help("give --max-evaluations"));
                }
            }
        }
        if let Some(name) = name {
            strategy.set_text("name", &name, t1.get("Search").unwrap_or(t1));
        }
        strategy.set_unless_empty("options", options);
        strategy.entries.extend(limits.entries);
        self.spec.set_unless_empty("strategy", strategy);
        let objective = t1.get("General").and_then(|general| general.get("Objective"));
        let Some(objective) = objective else { return Ok(()) };
        let (written, name) = (objective.text()?, objective.text()?.to_lowercase());
        let is_rate = ["flop", "flops", "flop/s", "b/s"].iter().any(|unit| name.ends_with(unit));
        if is_rate {
            self.warnings.push(objective.flaw(format!(
                "the file does not define the rate `{written}`, so time is minimised"
            )));
        } else if name == "energy" {
            self.spec.set_text("objective", &name, objective);
        } else if name != "time" {
            let flaw =
                objective.flaw(format!("the file does not define the objective `{written}`"));
            return Err(flaw.help(
                "remove it to minimise time; `ktune-slurm convert` then gives a spec to which you \
                 can add `metrics` and an `objective`",
            ));
        }
        Ok(())
    }
}
