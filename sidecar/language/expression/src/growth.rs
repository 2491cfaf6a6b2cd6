//! Bounds the text that a function of DataFusion will make, before it takes the memory.

use arrow::{
    array::AsArray,
    compute::{cast, kernels::length::length},
    datatypes::{DataType, Int64Type},
};
use datafusion_expr::ColumnarValue;
use itertools::Itertools;

/// The longest that a character is in UTF-8.
const CHARACTER_BYTES: usize = 4;
/// A specifier of two bytes in a format can stand for a whole time.
const BYTES_PER_FORMAT_BYTE: usize = 20;

/// About the most bytes that the function `name` can return for these arguments.
pub fn most_text_bytes(name: &str, arguments: &[ColumnarValue], rows: usize) -> usize {
    let sizes = arguments.iter().map(sizes).collect_vec();
    let of_row = |row: usize| {
        let size = |index: usize| {
            sizes
                .get(index)
                .and_then(|sizes| sizes.get(row).or(sizes.first()))
                .copied()
                .unwrap_or(0)
        };
        match name {
            "repeat" => size(0).saturating_mul(size(1)),
            "lpad" | "rpad" => size(1).saturating_mul(CHARACTER_BYTES),
            "replace" => size(0) + size(0) / size(1).max(1) * size(2),
            "regexp_replace" => size(0) + (size(0) + 1) * size(2),
            "to_char" => size(1) * BYTES_PER_FORMAT_BYTE,
            "concat_ws" => (1..sizes.len()).map(|index| size(0) + size(index)).sum(),
            _ => (0..sizes.len())
                .filter(|index| !arguments[*index].data_type().is_integer())
                .map(size)
                .sum(),
        }
    };
    (0..rows).map(of_row).fold(0, usize::saturating_add)
}

/// The length of each string, or the value of each integer. A constant has one, and other types none.
fn sizes(argument: &ColumnarValue) -> Vec<usize> {
    let values = match argument {
        ColumnarValue::Array(values) => Some(values.clone()),
        ColumnarValue::Scalar(value) => value.to_array().ok(),
    };
    let numbers = values.and_then(|values| {
        if values.data_type().is_integer() { Some(values) } else { length(&values).ok() }
    });
    let Some(numbers) = numbers.and_then(|numbers| cast(&numbers, &DataType::Int64).ok()) else {
        return Vec::new();
    };
    numbers
        .as_primitive::<Int64Type>()
        .iter()
        .map(|number| number.unwrap_or(0).max(0) as usize)
        .collect()
}
