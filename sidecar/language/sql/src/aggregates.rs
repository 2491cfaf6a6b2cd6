//! The pipelines' aggregates that DataFusion has nothing like.

use std::sync::Arc;

use arrow::{
    array::{ArrayRef, AsArray},
    datatypes::{DataType, Field, FieldRef},
};
use datafusion::{
    common::{Result, ScalarValue, internal_datafusion_err, plan_datafusion_err, plan_err},
    logical_expr::{
        Accumulator, AggregateUDF, AggregateUDFImpl, Signature, Volatility,
        function::{AccumulatorArgs, StateFieldsArgs},
    },
    physical_expr::expressions::Literal,
};
use runnel_accumulator::Partial;
use runnel_model::ColumnType;
use runnel_syntax::AggregateFunction;

use crate::functions::failed;

const PERCENTILE: &str = "percentile";
const INCREASE: &str = "increase";

/// Each takes a value, and then a fraction or a time.
pub(crate) fn all() -> Vec<Arc<AggregateUDF>> {
    let aggregate = |name| {
        Arc::new(
            Aggregate { name, signature: Signature::user_defined(Volatility::Immutable) }.into(),
        )
    };
    [PERCENTILE, INCREASE, "time_weighted_avg"].map(aggregate).into()
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Aggregate {
    name: &'static str,
    signature: Signature,
}

impl AggregateUDFImpl for Aggregate {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match (self.name, types) {
            (PERCENTILE, [value, fraction]) if value.is_numeric() && fraction.is_numeric() => {
                Ok(vec![DataType::Float64; 2])
            }
            (PERCENTILE, _) => {
                plan_err!("percentile takes a number and a fraction, as in percentile(x, 0.95)")
            }
            (_, [value, DataType::Timestamp(..)]) if value.is_numeric() => {
                Ok(vec![DataType::Float64, ColumnType::Timestamp.arrow()])
            }
            (name, _) => plan_err!("{name} takes a number, and may take a time"),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Float64)
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(vec![
            Field::new(format!("{}[partial]", arguments.name), DataType::LargeBinary, true).into(),
        ])
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let fraction = || match arguments.exprs[1].downcast_ref::<Literal>().map(Literal::value) {
            Some(&ScalarValue::Float64(Some(fraction @ 0.0..=1.0))) => Ok(fraction),
            _ => Err(plan_datafusion_err!(
                "the fraction of percentile must be a number from 0 to 1, like 0.95"
            )),
        };
        let function = match self.name {
            _ if arguments.is_distinct => return plan_err!("{} does not take DISTINCT", self.name),
            PERCENTILE => AggregateFunction::Percentile(fraction()?),
            INCREASE => AggregateFunction::Increase,
            _ => AggregateFunction::TimeWeightedAvg,
        };
        Ok(Box::new(Group { function, partial: Partial::default() }))
    }
}

#[derive(Debug)]
struct Group {
    function: AggregateFunction,
    partial: Partial,
}

impl Accumulator for Group {
    fn update_batch(&mut self, columns: &[ArrayRef]) -> Result<()> {
        match self.function {
            AggregateFunction::Percentile(_) => self.partial.add_values(&columns[0]),
            _ => self.partial.add_readings(&columns[0], &columns[1]),
        }
        .map_err(failed)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        Ok(self.partial.result(self.function).into())
    }

    fn size(&self) -> usize {
        self.partial.bytes()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let encoded = postcard::to_extend(&self.partial, Vec::new())
            .map_err(|cause| internal_datafusion_err!("{cause}"))?;
        Ok(vec![ScalarValue::LargeBinary(Some(encoded))])
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        for encoded in states[0].as_binary::<i64>().iter().flatten() {
            self.partial.merge(
                postcard::from_bytes(encoded)
                    .map_err(|cause| internal_datafusion_err!("{cause}"))?,
            );
        }
        Ok(())
    }
}
