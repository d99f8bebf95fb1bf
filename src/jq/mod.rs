//! jq filters, run in this process by jaq. It knows nothing of chunks or servers.
//!
//! Users bring filters written for jq, and jaq departs from jq in ways that would change their data
//! without a word. `value`, `natives`, `patterns` and `builtins.jq` close those gaps.

mod budget;
mod json;
mod natives;
mod patterns;
mod value;

use jaq_all::jaq_core::data::JustLut;
use jaq_all::jaq_core::{self, Ctx, Vars};
use jaq_all::load::FileReportsDisp;

pub use budget::{STACK_BYTES, within_budget};
pub use jaq_all::json::{Rc, Val as Json};
pub use json::{read, write};
use value::Value;

type Data = JustLut<Value>;

/// A compiled filter. Each record is filtered alone, so `input` and `inputs` do not exist.
pub struct Filter(jaq_core::Filter<Data>);

impl Filter {
    /// The error points at the place in `code`.
    pub fn compile(code: &str, variables: &[&str]) -> Result<Self, String> {
        let ours: Vec<_> =
            natives::all().chain(patterns::all()).map(jaq_core::native::run::<Data>).collect();
        let replaced: Vec<_> =
            ours.iter().map(|(name, arguments, _)| (*name, arguments.len())).collect();
        let builtins = jaq_core::load::parse(include_str!("builtins.jq"), |parser| parser.defs());
        // Among definitions the last wins, and among natives the first.
        let definitions = jaq_all::defs()
            .filter(|definition| !replaced.contains(&(definition.name, definition.args.len())))
            .chain(builtins.unwrap_or_default());
        let functions = ours.into_iter().chain(jaq_core::funs()).chain(jaq_all::jaq_std::funs());
        let variables: Vec<_> = variables.iter().map(ToString::to_string).collect();
        jaq_all::compile_with(code, definitions, functions, &variables).map(Self).map_err(
            |reports| {
                let reports: String =
                    reports.iter().map(|file| FileReportsDisp::new(file).to_string()).collect();
                format!(
                    "the jq filter is not valid: {}",
                    reports.trim_start_matches("Error: ").trim_end()
                )
            },
        )
    }

    /// The filter's outputs for one input, and a value for each variable that it was compiled with.
    pub fn run<const N: usize>(
        &self,
        input: Json,
        variables: [Json; N],
    ) -> impl Iterator<Item = Result<Json, String>> {
        let context = Ctx::<Data>::new(&self.0.lut, Vars::new(variables.map(Value)));
        self.0.id.run((context, Value(input))).map(|output| {
            match output.map_err(jaq_core::Exn::get_err) {
                Ok(value) => Ok(value.0),
                Err(Ok(error)) => Err(jaq_core::ValT::into_string(error.into_val())
                    .text()
                    .unwrap_or_default()
                    .to_owned()),
                Err(Err(_)) => Err("the filter halted".to_owned()),
            }
        })
    }
}
