//! Writes a whole file: the device ids around the chunks, the index and the footer.

use bytes::BufMut;

use crate::{
    chunk::{Chunk, LZ4, PLAIN},
    put::Put,
    table::Table,
    values::STRING,
};

/// The first and the last bytes of every TsFile.
pub const MAGIC: &[u8] = b"TsFile";
pub(crate) const VERSION: u8 = 4;
pub(crate) const DEVICE_MARKER: u8 = 0;
const METADATA_MARKER: u8 = 2;
pub(crate) const NODE_OF_DEVICES: u8 = 1;
const NODE_OF_CHUNKS: u8 = 3;
pub(crate) const TAG: u32 = 0;
pub(crate) const FIELD: u32 = 1;

/// An entry of an index node: an encoded name, and a position in the file.
type Child = (Vec<u8>, usize);

impl Table {
    /// Encodes these rows as a file. [`Self::placements`] must have put them all in the same layer.
    pub fn write(&self, mut rows: Vec<usize>) -> Vec<u8> {
        rows.sort_unstable_by_key(|row| self.sort_key(*row));
        let mut file = [MAGIC, &[VERSION]].concat();
        let devices = rows.chunk_by(|one, other| self.devices[*one] == self.devices[*other]);
        let directories: Vec<_> = devices.map(|rows| self.put_device(rows, &mut file)).collect();

        let metadata_start = file.len();
        file.put_u8(METADATA_MARKER);
        let mut spans = Vec::new();
        for (id, directory) in directories {
            spans.push((id, file.len()..file.len() + directory.len()));
            file.put_slice(&directory);
        }
        let mut nodes = Vec::new();
        for (id, span) in spans {
            nodes.push((id, file.len()));
            // The node points at the device's first chunk. That is the chunk of times, whose name
            // is empty.
            put_node(&[(vec![0], span.start)], span.end, NODE_OF_CHUNKS, &mut file);
        }
        self.put_footer(&rows, &nodes, metadata_start, &mut file);
        file
    }

    /// Appends one device's chunks to `file`. Returns the device's id and the chunks' metadata.
    fn put_device(&self, rows: &[usize], file: &mut Vec<u8>) -> (Vec<u8>, Vec<u8>) {
        let id = self.device_id(rows[0]);
        let mut directory = Vec::new();
        file.put_u8(DEVICE_MARKER);
        file.put_slice(&id);
        Chunk::of_times(&self.times, rows).put(file, &mut directory);
        let fields = self.fields_by_name.iter().map(|index| &self.fields[*index]);
        for chunk in
            fields.filter_map(|(name, values)| Chunk::of_field(name, values, &self.times, rows))
        {
            chunk.put(file, &mut directory);
        }
        (id, directory)
    }

    /// Encodes a device's id: the table's name and then the tags, without trailing nulls.
    fn device_id(&self, row: usize) -> Vec<u8> {
        let mut tags = self.tags_of(row);
        while tags.pop_if(|tag| tag.is_none()).is_some() {}
        let mut id = Vec::new();
        id.put_varint(1 + tags.len());
        id.put_text(&*self.name);
        for tag in tags {
            match tag {
                Some(tag) => id.put_text(tag),
                None => id.put_varint(-1),
            }
        }
        id
    }

    fn put_footer(
        &self,
        rows: &[usize],
        devices: &[Child],
        metadata_start: usize,
        file: &mut Vec<u8>,
    ) {
        let start = file.len();
        // The footer lists the tables' indexes, and then their schemas. Both lists have one entry.
        file.put_varint(1_usize);
        file.put_text(&*self.name);
        put_node(devices, start, NODE_OF_DEVICES, file);
        file.put_varint(1_usize);
        file.put_text(&*self.name);
        let fields = self.fields_of(rows);
        file.put_varint(self.tags.len() + fields.len());
        let tags = self.tags.iter().map(|(name, _)| (name, STRING, TAG));
        let fields = fields.iter().map(|(name, values)| (name, values.type_code(), FIELD));
        for (name, type_code, category) in tags.chain(fields) {
            let property_count = 0;
            file.put_wide_text(&**name);
            file.put_slice(&[type_code, PLAIN, LZ4]);
            file.put_u32(property_count);
            file.put_u32(category);
        }
        file.put_u64(metadata_start as u64);
        // The file has no Bloom filter.
        file.put_u8(0);
        self.properties.put(file);
        file.put_u32((file.len() - start) as u32);
        file.put_slice(MAGIC);
    }
}

/// Appends an index node. `end` is the position at which its last child ends.
fn put_node(children: &[Child], end: usize, kind: u8, file: &mut Vec<u8>) {
    file.put_varint(children.len());
    for (name, position) in children {
        file.put_slice(name);
        file.put_u64(*position as u64);
    }
    file.put_u64(end as u64);
    file.put_u8(kind);
}
