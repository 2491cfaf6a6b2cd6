//! Reads the id and the chunks of one device.

use std::io::BufRead;

use runnel_model::{Invalid, invalid, limits};

use super::{
    footer::Footer,
    get::{Get, require},
    page::{Cells, Page, Times},
};
use crate::{
    chunk::{HAS_ONE_PAGE, HOLDS_TIMES, HOLDS_VALUES, LZ4, PLAIN, TIME_TYPE, TS_2DIFF},
    file::DEVICE_MARKER,
    values::kind_of_code,
};

/// Bounds the memory for one device's pages, which are all held at once.
///
/// It must admit every file that Runnel writes. A file is closed at 8 MiB of rows, but takes its
/// last batch whole. That batch may be as large as a request, and grows when its decimals become
/// text.
const MAX_DEVICE_BYTES: usize = 256 << 20;
/// LZ4 cannot expand a block by more than this factor.
const MAX_LZ4_RATIO: usize = 255;

pub(super) struct Device {
    pub(super) times: Times,
    /// One source for each of the footer's columns after the time.
    pub(super) sources: Vec<Source>,
}

/// Where a column's values come from, for one device.
pub(super) enum Source {
    Null,
    Tag(String),
    Field(Cells),
}

impl Device {
    pub(super) fn read(data: &mut impl BufRead, footer: &Footer) -> Result<Self, Invalid> {
        let columns = &footer.stored.columns()[1..];
        let tag_count = columns.iter().take_while(|column| column.is_tag()).count();
        require(data.get_u8()? == DEVICE_MARKER, "a chunk is of an unknown kind")?;
        let mut id = data.get_device_id(tag_count)?.into_iter();
        let is_of_table = id.next().flatten().is_some_and(|table| table == *footer.table);
        require(is_of_table, "a device is of another table")?;
        let mut sources: Vec<_> = id.map(|tag| tag.map_or(Source::Null, Source::Tag)).collect();
        sources.resize_with(columns.len(), || Source::Null);

        let mut bytes_left = MAX_DEVICE_BYTES;
        let times = Chunk::read(data, HOLDS_TIMES, TS_2DIFF, &mut bytes_left)?;
        require(times.name.is_empty() && times.type_code == TIME_TYPE, "a device has no times")?;
        while data.peek()?.is_some_and(|marker| marker != DEVICE_MARKER) {
            let Chunk { name, type_code, page } =
                Chunk::read(data, HOLDS_VALUES, PLAIN, &mut bytes_left)?;
            let index = footer.stored.position(&name).and_then(|index| index.checked_sub(1));
            let is_expected = |index: &usize| {
                !columns[*index].is_tag()
                    && Some(columns[*index].kind) == kind_of_code(type_code)
                    && matches!(sources[*index], Source::Null)
            };
            let index = index.filter(is_expected);
            let index = index.ok_or_else(|| invalid!("a chunk matches no field of its table"))?;
            sources[index] = Source::Field(Cells::new(page)?);
        }
        Ok(Self { times: Times::new(times.page), sources })
    }

    /// Checks that no field has values left. Call it after the device's last time has been read.
    pub(super) fn check_exhausted(&mut self) -> Result<(), Invalid> {
        self.sources.iter_mut().try_for_each(|source| match source {
            Source::Field(cells) => cells.check_exhausted(),
            Source::Null | Source::Tag(_) => Ok(()),
        })
    }
}

struct Chunk {
    name: String,
    type_code: u8,
    page: Page,
}

impl Chunk {
    fn read(
        data: &mut impl BufRead,
        contents: u8,
        encoding: u8,
        bytes_left: &mut usize,
    ) -> Result<Self, Invalid> {
        require(data.get_u8()? == contents | HAS_ONE_PAGE, "a chunk is of an unknown kind")?;
        let name = data.get_text()?;
        let body_bytes: usize = data.get_varint()?;
        let type_code = data.get_u8()?;
        let is_known = data.get_array()? == [LZ4, encoding];
        require(is_known, "a chunk has another encoding or compression")?;
        let limit = limits::size(MAX_DEVICE_BYTES);
        require(
            body_bytes <= MAX_DEVICE_BYTES,
            format_args!("a chunk is over the limit of {limit}"),
        )?;

        let body = data.get_bytes(body_bytes)?;
        let mut block = &body[..];
        let page_bytes: usize = block.get_varint()?;
        let block_bytes: usize = block.get_varint()?;
        let is_valid = block_bytes == block.len() && page_bytes <= block_bytes * MAX_LZ4_RATIO;
        require(is_valid, "a page's sizes do not match its chunk")?;
        require(
            page_bytes <= *bytes_left,
            format_args!("a device's rows are over the limit of {limit}"),
        )?;
        *bytes_left -= page_bytes;
        let page = lz4_flex::block::decompress(block, page_bytes).ok();
        let page = page.filter(|page| page.len() == page_bytes);
        let page = page.ok_or_else(|| invalid!("a page is not valid LZ4"))?;
        Ok(Self { name, type_code, page: Page::new(page) })
    }
}
