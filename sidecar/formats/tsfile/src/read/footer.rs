//! Reads a file's header and footer, which describe the data between them.

use std::{
    io::{BufRead, Read, Seek, SeekFrom, Take},
    ops::Range,
};

use runnel_model::{Category, Column, ColumnType, Invalid, Name, Schema, invalid, limits};

use super::get::{Get, require, unreadable};
use crate::{
    chunk::{LZ4, PLAIN},
    file::{FIELD, MAGIC, NODE_OF_DEVICES, TAG, VERSION},
    properties::{KEYS, Properties, format_checksum},
    ticks::remainder_field,
    values::{kind_of_code, stored_kind},
};

const HEAD_BYTES: u64 = MAGIC.len() as u64 + 1;
/// A file ends with the footer's length and a second copy of the magic.
const TAIL_BYTES: u64 = (size_of::<u32>() + MAGIC.len()) as u64;
/// Far above any footer that Runnel writes, since it closes a file at 16 MiB of overhead.
const MAX_FOOTER_BYTES: u64 = 128 << 20;

pub(super) struct Footer {
    pub(super) table: Name,
    /// The columns as the file lists them: in the format's own types, with the tags first.
    pub(super) stored: Schema,
    pub(super) properties: Option<Properties>,
    pub(super) device_count: u64,
    /// The byte range of the devices' ids and chunks.
    pub(super) data: Range<u64>,
}

impl Footer {
    /// Reads the footer. If the file has a checksum, this also reads the whole file to verify it.
    pub(super) fn read(file: &mut (impl BufRead + Seek)) -> Result<Self, Invalid> {
        let span = locate(file)?;
        let mut footer = section(&mut *file, &span)?;
        let (table, device_count) = skip_index(&mut footer, span.start)?;
        let columns = get_columns(&mut footer, &table)?;
        let data = HEAD_BYTES..footer.get_u64()?;
        require((data.start..span.start).contains(&data.end), "its index is out of place")?;
        require(footer.get_u8()? == 0, "it has a Bloom filter")?;

        let properties = get_properties(&mut footer, span.end)?;
        require(footer.peek()?.is_none(), "its footer is longer than its contents")?;
        let stored = match &properties {
            None => Schema::new(columns)?,
            Some((Properties { schema, .. }, checksum)) => {
                checksum.verify(file)?;
                require(is_stored_as(schema, &columns), "its properties are of other columns")?;
                // With the remainders of its times, it may be over a stream's limit.
                [Schema::default().columns(), &columns].concat().into()
            }
        };
        let properties = properties.map(|(properties, _)| properties);
        Ok(Self { table, stored, properties, device_count, data })
    }
}

pub(super) fn section<R: Read + Seek>(mut file: R, span: &Range<u64>) -> Result<Take<R>, Invalid> {
    file.seek(SeekFrom::Start(span.start)).map_err(unreadable)?;
    Ok(file.take(span.end - span.start))
}

fn locate(file: &mut (impl BufRead + Seek)) -> Result<Range<u64>, Invalid> {
    let file_bytes = file.seek(SeekFrom::End(0)).map_err(unreadable)?;
    require(file_bytes >= HEAD_BYTES + TAIL_BYTES, "it is too short")?;
    file.rewind().map_err(unreadable)?;
    require(file.get_bytes(MAGIC.len())? == MAGIC, "it does not start with \"TsFile\"")?;
    let version = file.get_u8()?;
    if version != VERSION {
        return Err(invalid!("its version is {version}, not {VERSION}"));
    }
    let end = file.seek(SeekFrom::Start(file_bytes - TAIL_BYTES)).map_err(unreadable)?;
    let length = u64::from(file.get_u32()?);
    require(file.get_bytes(MAGIC.len())? == MAGIC, "its end is missing")?;
    require(length <= MAX_FOOTER_BYTES.min(end - HEAD_BYTES), "its footer is too long")?;
    Ok(end - length..end)
}

/// Skips the index, and returns the table's name and its number of devices. The index is not
/// needed, because the chunks are read in order.
fn skip_index(footer: &mut impl BufRead, footer_start: u64) -> Result<(Name, u64), Invalid> {
    require(footer.get_varint::<u64>()? == 1, "it does not hold exactly one table")?;
    let table = footer.get_text()?.parse()?;
    let device_count = footer.get_varint()?;
    for _ in 0..device_count {
        footer.get_device_id(limits::COLUMNS)?;
        let _position = footer.get_u64()?;
    }
    let index_end = footer.get_u64()?;
    require(footer.get_u8()? == NODE_OF_DEVICES, "its index of devices has several levels")?;
    require(index_end == footer_start, "its footer is out of place, as when files are joined")?;
    Ok((table, device_count))
}

fn get_columns(footer: &mut impl BufRead, table: &Name) -> Result<Vec<Column>, Invalid> {
    require(footer.get_varint::<u64>()? == 1, "it does not describe exactly one table")?;
    require(footer.get_text()? == **table, "its index is of another table")?;
    let count: usize = footer.get_varint()?;
    require(count < 2 * limits::COLUMNS, "it has too many columns")?;
    (0..count).map(|_| get_column(footer)).collect()
}

fn get_column(footer: &mut impl BufRead) -> Result<Column, Invalid> {
    let name: Name = footer.get_wide_text()?.parse()?;
    let [type_code, encoding, compression] = footer.get_array()?;
    let property_count = footer.get_u32()?;
    let kind = kind_of_code(type_code)
        .filter(|_| (encoding, compression, property_count) == (PLAIN, LZ4, 0))
        .ok_or_else(|| invalid!("column {name:?} has another type, encoding or compression"))?;
    match footer.get_u32()? {
        TAG => Column::new(name, kind, Category::Tag),
        FIELD => Column::new(name, kind, Category::Field),
        _ => Err(invalid!("column {name:?} is neither a tag nor a field")),
    }
}

fn get_properties(
    footer: &mut Take<impl BufRead>,
    footer_end: u64,
) -> Result<Option<(Properties, Checksum)>, Invalid> {
    const FOREIGN: &str = "it has unknown properties";
    let count: i32 = footer.get_varint()?;
    if count == 0 {
        return Ok(None);
    }
    require(count == KEYS.len() as i32, FOREIGN)?;
    let mut values = KEYS.map(|_| String::new());
    let mut last_key_start = 0;
    for (key, value) in KEYS.iter().zip(&mut values) {
        last_key_start = footer_end - footer.limit();
        require(footer.get_text()? == *key, FOREIGN)?;
        *value = footer.get_text()?;
    }
    let [precision, columns, checksum] = values;
    let checksum = Checksum { covered: 0..last_key_start, expected: checksum };
    Ok(Some((Properties::parse(&precision, &columns)?, checksum)))
}

struct Checksum {
    covered: Range<u64>,
    expected: String,
}

impl Checksum {
    fn verify(&self, file: &mut (impl BufRead + Seek)) -> Result<(), Invalid> {
        let mut digest = crc32c::Crc32cWriter::new(std::io::sink());
        std::io::copy(&mut section(file, &self.covered)?, &mut digest).map_err(unreadable)?;
        require(format_checksum(digest.crc32c()) == self.expected, "its checksum does not match")
    }
}

fn is_stored_as(original: &Schema, stored: &[Column]) -> bool {
    fn as_stored(column: &Column) -> (&Name, ColumnType, bool) {
        (&column.name, stored_kind(column.kind), column.is_tag())
    }
    let mut columns: Vec<_> = original.columns().iter().skip(1).collect();
    columns.sort_by_key(|column| !column.is_tag());
    let Some((own, remainders)) = stored.split_at_checked(columns.len()) else { return false };
    let times = original.kinds().enumerate().filter(|(_, kind)| *kind == ColumnType::Timestamp);
    let mut possible = times.flat_map(|(position, _)| remainder_field(original, position));
    columns.into_iter().map(as_stored).eq(own.iter().map(as_stored))
        && remainders.iter().all(|field| possible.any(|other| other == *field))
}
