//! Times as the format has them: ticks of the cluster's precision, which other readers assume.
//!
//! The nanoseconds past a tick go in a further field, which a file has only if it needs it.

use std::sync::Arc;

use arrow::{
    array::{Array, ArrayRef, AsArray, Int32Array, Int64Array, TimestampNanosecondArray},
    datatypes::{Int32Type, Int64Type, TimestampNanosecondType},
};
use runnel_model::{
    Category, Column, ColumnType, Invalid, Schema, invalid, limits::TIME_YEARS, time::Precision,
};

/// Rounds down.
pub(crate) fn ticks(timestamps: &ArrayRef, precision: Precision) -> Int64Array {
    let nanos_per_tick = precision.nanos_per_tick();
    timestamps
        .as_primitive::<TimestampNanosecondType>()
        .unary(|nanos| nanos.div_euclid(nanos_per_tick))
}

/// What [`ticks`] leaves out, with a null for each whole tick.
pub(crate) fn remainders(timestamps: &ArrayRef, precision: Precision) -> Int32Array {
    let nanos_per_tick = precision.nanos_per_tick();
    timestamps
        .as_primitive::<TimestampNanosecondType>()
        .unary_opt(|nanos| Some(nanos.rem_euclid(nanos_per_tick) as i32).filter(|rest| *rest != 0))
}

/// The field for the remainders of the column at `position`. No column of `schema` has its name.
pub(crate) fn remainder_field(schema: &Schema, position: usize) -> Result<Column, Invalid> {
    let mut name = format!("_nanos_{position}");
    let mut taken = 0;
    while schema.column(&name).is_some() {
        taken += 1;
        name = format!("_nanos_{position}_{taken}");
    }
    Column::new(name.parse()?, ColumnType::Int32, Category::Field)
}

/// The inverse of [`ticks`] and [`remainders`].
pub(crate) fn timestamps(
    ticks: &ArrayRef,
    remainders: Option<&ArrayRef>,
    precision: Precision,
) -> Result<ArrayRef, Invalid> {
    let remainders = remainders.map(AsArray::as_primitive::<Int32Type>);
    let join = |row: usize, tick: i64| {
        let remainder = remainders.filter(|all| all.is_valid(row)).map_or(0, |all| all.value(row));
        let nanos = i128::from(tick) * i128::from(precision.nanos_per_tick());
        i64::try_from(nanos + i128::from(remainder))
            .map_err(|_| invalid!("a time is outside the years {TIME_YEARS}"))
    };
    let nanos: TimestampNanosecondArray = ticks
        .as_primitive::<Int64Type>()
        .iter()
        .enumerate()
        .map(|(row, tick)| tick.map(|tick| join(row, tick)).transpose())
        .collect::<Result<_, _>>()?;
    Ok(Arc::new(nanos.with_data_type(ColumnType::Timestamp.arrow())))
}
