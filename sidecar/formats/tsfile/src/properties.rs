//! Runnel's own properties in the footer, for what the format cannot otherwise express. Files from
//! release 0.1.0 have none.

use runnel_model::{Column, Invalid, Schema, invalid, time::Precision};

use crate::put::Put;

const PRECISION_KEY: &str = "runnel.precision";
/// Its value has a line for each column after the time, with its category, type and name. A name
/// cannot hold a line break.
const COLUMNS_KEY: &str = "runnel.columns";
/// Its value is the CRC-32C of all the file's bytes before this key, in hexadecimal.
const CHECKSUM_KEY: &str = "runnel.crc32c";
/// The keys, in the order in which they are written.
pub(crate) const KEYS: [&str; 3] = [PRECISION_KEY, COLUMNS_KEY, CHECKSUM_KEY];

pub(crate) struct Properties {
    pub(crate) precision: Precision,
    /// The stream's real schema. The file's own list of columns has no decimals or attributes, and
    /// puts the tags first.
    pub(crate) schema: Schema,
}

impl Properties {
    /// Appends the properties. `file` must hold everything before them, since the checksum covers
    /// it.
    pub(crate) fn put(&self, file: &mut Vec<u8>) {
        let line = |Column { name, kind, category }: &Column| format!("{category} {kind} {name}\n");
        file.put_varint(KEYS.len() as i32);
        file.put_text(PRECISION_KEY);
        file.put_text(self.precision.to_string());
        file.put_text(COLUMNS_KEY);
        file.put_text(self.schema.columns().iter().skip(1).map(line).collect::<String>());
        let checksum = format_checksum(crc32c::crc32c(file));
        file.put_text(CHECKSUM_KEY);
        file.put_text(checksum);
    }

    pub(crate) fn parse(precision: &str, columns: &str) -> Result<Self, Invalid> {
        let column = |line: &str| match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
            [category, kind, name] => Column::parse(name, kind, category),
            _ => Err(invalid!("the property {COLUMNS_KEY} has a line that is no column")),
        };
        let columns = columns.lines().map(column).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { precision: precision.parse()?, schema: Schema::new(columns)? })
    }
}

pub(crate) fn format_checksum(checksum: u32) -> String {
    format!("{checksum:08x}")
}
