//! A stream's column: its name, its type and its category.

use std::{fmt, str::FromStr};

use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Field, TimeUnit};
use serde::{Deserialize, Serialize};

use crate::{
    invalid,
    invalid::{Invalid, choose},
    name::Name,
};

/// The key in an Arrow field's metadata that holds its [`Category`].
const CATEGORY_KEY: &str = "runnel.category";

/// The types that a stream's column can have.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum ColumnType {
    Boolean,
    Int32,
    Int64,
    Float,
    Double,
    String,
    Blob,
    Timestamp,
    Date,
    Decimal { precision: u8, scale: u8 },
}

impl ColumnType {
    const NAMES: &[(&str, Self)] = &[
        ("boolean", Self::Boolean),
        ("int32", Self::Int32),
        ("int64", Self::Int64),
        ("float", Self::Float),
        ("float32", Self::Float),
        ("double", Self::Double),
        ("float64", Self::Double),
        ("string", Self::String),
        ("text", Self::String),
        ("blob", Self::Blob),
        ("timestamp", Self::Timestamp),
        ("date", Self::Date),
    ];

    fn decimal(precision: u8, scale: u8) -> Option<Self> {
        ((1..=DECIMAL128_MAX_PRECISION).contains(&precision) && scale <= precision)
            .then_some(Self::Decimal { precision, scale })
    }

    /// The Arrow type in which values of this type are stored and returned.
    pub fn arrow(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Float => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::String => DataType::Utf8,
            Self::Blob => DataType::Binary,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Nanosecond, Some("UTC".into())),
            Self::Date => DataType::Date32,
            Self::Decimal { precision, scale } => {
                DataType::Decimal128(precision, scale.cast_signed())
            }
        }
    }

    /// The column type that can hold values of this Arrow type, if there is one.
    pub fn from_arrow(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match data_type {
            Boolean => Self::Boolean,
            Int8 | Int16 | Int32 | UInt8 | UInt16 => Self::Int32,
            Int64 | UInt32 | UInt64 => Self::Int64,
            Float16 | Float32 => Self::Float,
            Float64 => Self::Double,
            Utf8 | LargeUtf8 | Utf8View => Self::String,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Blob,
            Timestamp(..) => Self::Timestamp,
            Date32 | Date64 => Self::Date,
            Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale) => Self::decimal(*precision, (*scale).try_into().ok()?)?,
            Dictionary(_, values) if !matches!(**values, Dictionary(..)) => {
                Self::from_arrow(values)?
            }
            _ => return None,
        })
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::Int32 | Self::Int64)
    }

    pub fn is_floating(self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_number(self) -> bool {
        self.is_integer() || self.is_floating() || matches!(self, Self::Decimal { .. })
    }

    /// Whether a column of this type may be changed to the type `wider`, which is a different one.
    /// Every value then converts exactly, unless the change [may round](Self::may_round_in).
    pub fn widens_to(self, wider: Self) -> bool {
        match (self, wider, self.digits().zip(wider.digits())) {
            (Self::Int32, Self::Int64, _) => true,
            (Self::Int32 | Self::Int64 | Self::Float, Self::Double, _) => true,
            (_, Self::Decimal { .. }, Some(((whole, fraction), (new_whole, new_fraction)))) => {
                self != wider && whole <= new_whole && fraction <= new_fraction
            }
            _ => false,
        }
    }

    /// Whether this type widens to `wider` only if the stored values allow it. A double lacks most
    /// integers beyond 2^53.
    pub fn may_round_in(self, wider: Self) -> bool {
        (self, wider) == (Self::Int64, Self::Double)
    }

    /// The most digits that an integer or a decimal has before its point, and after it.
    fn digits(self) -> Option<(u8, u8)> {
        match self {
            Self::Int32 => Some((10, 0)),
            Self::Int64 => Some((19, 0)),
            Self::Decimal { precision, scale } => Some((precision - scale, scale)),
            _ => None,
        }
    }
}

impl FromStr for ColumnType {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let lower = text.trim().to_lowercase();
        let Some(digits) = lower.strip_prefix("decimal") else {
            return choose("the type", text, Self::NAMES);
        };
        let parse = || {
            let (precision, scale) =
                digits.strip_prefix('(')?.strip_suffix(')')?.split_once(',')?;
            Self::decimal(precision.trim().parse().ok()?, scale.trim().parse().ok()?)
        };
        parse().ok_or_else(|| {
            invalid!("the type {text:?} must be decimal(p,s), with p from 1 to {DECIMAL128_MAX_PRECISION} and s at most p")
        })
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            simple => f.write_str(&format!("{simple:?}").to_lowercase()),
        }
    }
}

/// The role of a column. The tags of a row identify its device, and choose its partition.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Category {
    Tag,
    Attribute,
    #[default]
    Field,
}

impl Category {
    /// The category in an Arrow field's metadata, or `None` if the metadata has none.
    pub fn stated_by(field: &Field) -> Result<Option<Self>, Invalid> {
        field.metadata().get(CATEGORY_KEY).map(|text| text.parse()).transpose()
    }
}

impl FromStr for Category {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let choices = [("tag", Self::Tag), ("attribute", Self::Attribute), ("field", Self::Field)];
        choose("the category", text, &choices)
    }
}

impl fmt::Display for Category {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tag => "tag",
            Self::Attribute => "attribute",
            Self::Field => "field",
        })
    }
}

/// One column of a stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    pub name: Name,
    pub kind: ColumnType,
    pub category: Category,
}

impl Column {
    /// Fails for a tag or an attribute that is not a string.
    pub fn new(name: Name, kind: ColumnType, category: Category) -> Result<Self, Invalid> {
        if category != Category::Field && kind != ColumnType::String {
            return Err(invalid!("column {name:?} is {kind}, but every {category} is a string"));
        }
        Ok(Self { name, kind, category })
    }

    /// Parses a column from the strings in a manifest. An empty category means `field`.
    pub fn parse(name: &str, kind: &str, category: &str) -> Result<Self, Invalid> {
        let in_column = |cause| invalid!("column {name:?}: {cause}");
        let category = if category.is_empty() { Ok(Category::Field) } else { category.parse() };
        Self::new(name.parse()?, kind.parse().map_err(in_column)?, category.map_err(in_column)?)
    }

    pub fn is_tag(&self) -> bool {
        self.category == Category::Tag
    }

    /// The column as a nullable Arrow field. A category other than `field` goes in its metadata.
    pub fn arrow(&self) -> Field {
        let field = Field::new(&*self.name, self.kind.arrow(), true);
        match self.category {
            Category::Field => field,
            other => field.with_metadata([(CATEGORY_KEY, other.to_string())]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_survives_its_text_and_arrow_forms() {
        let decimal = "Decimal(10, 2)".parse().unwrap();
        for kind in ColumnType::NAMES.iter().map(|(_, kind)| *kind).chain([decimal]) {
            assert_eq!(kind.to_string().parse(), Ok(kind));
            assert_eq!(ColumnType::from_arrow(&kind.arrow()), Some(kind));
        }
    }

    #[test]
    fn a_type_widens_only_to_one_that_holds_its_values() {
        for (from, to, widens) in [
            ("int32", "int64", true),
            ("int64", "double", true),
            ("float", "double", true),
            ("int64", "decimal(21,2)", true),
            ("decimal(5,2)", "decimal(6,3)", true),
            ("int64", "int64", false),
            ("decimal(5,2)", "decimal(5,2)", false),
            ("int32", "float", false),
            ("double", "int64", false),
            ("int64", "decimal(20,2)", false),
            ("decimal(5,2)", "decimal(5,3)", false),
            ("int64", "string", false),
        ] {
            let old: ColumnType = from.parse().unwrap();
            assert_eq!(old.widens_to(to.parse().unwrap()), widens, "{from} to {to}");
        }
    }

    #[test]
    fn a_bad_column_is_refused_with_its_name_and_the_fix() {
        let message = |kind, category| Column::parse("temp", kind, category).unwrap_err().0;
        assert!(message("doubel", "").ends_with(r#"did you mean "double"?"#));
        assert!(message("decimal(39,0)", "").contains("1 to 38"));
        assert_eq!(
            message("double", "tag"),
            r#"column "temp" is double, but every tag is a string"#
        );
    }
}
