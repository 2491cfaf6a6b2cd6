//! Saves TsFiles in a folder. Each gets its name only once it is complete.

use std::{
    fs::{self, File, Permissions},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use arrow::array::{ArrayRef, RecordBatch, StringArray, UInt32Array, UInt64Array};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use runnel_client::Message;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
/// With the rest of the file's name, this stays under the 255 bytes that file systems allow.
const STREAM_NAME_BYTES: usize = 200;

pub(crate) struct SaveDir(PathBuf);

impl SaveDir {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let open = || {
            fs::create_dir_all(path)?;
            tempfile::tempfile_in(path)?;
            // Sync the ancestors too. Any of them may be new, and a folder is not durable until its
            // parent is synced.
            let mut ancestors = path.canonicalize()?;
            while ancestors.pop()
                && File::open(&ancestors).and_then(|folder| folder.sync_all()).is_ok()
            {}
            anyhow::Ok(Self(path.into()))
        };
        open().with_context(|| format!("cannot save files in {path:?}"))
    }

    /// Saves a message's file, and returns a row that describes it. The file's name is not durable
    /// before [`Self::sync`].
    pub(crate) fn save(&self, message: &Message) -> Result<RecordBatch> {
        let file = message.tsfile().context("the message is not a TsFile")?;
        let path = self.0.join(name(message, file));
        let save = || {
            let mut builder = tempfile::Builder::new();
            let builder = builder.suffix(".partial").permissions(Permissions::from_mode(0o666));
            let mut partial = builder.tempfile_in(&self.0)?;
            partial.write_all(file)?;
            partial.as_file().sync_all()?;
            anyhow::Ok(partial.persist(&path)?)
        };
        save().with_context(|| format!("cannot save {path:?}"))?;
        let columns: [(&str, ArrayRef); 4] = [
            ("file", Arc::new(StringArray::from_iter_values([path.to_string_lossy()]))),
            ("rows", Arc::new(UInt64Array::from_value(message.row_count() as u64, 1))),
            ("_stream", Arc::new(StringArray::from_iter_values([&message.stream]))),
            ("_partition", Arc::new(UInt32Array::from_value(message.partition, 1))),
        ];
        Ok(RecordBatch::try_from_iter(columns)?)
    }

    pub(crate) fn sync(&self) -> Result<()> {
        File::open(&self.0)
            .and_then(|folder| folder.sync_all())
            .with_context(|| format!("cannot sync {:?}", self.0))
    }
}

/// Names the file. The name has a hash of the contents, so a file that is delivered again
/// overwrites itself and no other.
fn name(message: &Message, file: &[u8]) -> String {
    let mut stream = utf8_percent_encode(&message.stream, ESCAPED).to_string();
    stream.truncate(STREAM_NAME_BYTES);
    let digest = xxh3_64_with_seed(file, xxh3_64(message.stream.as_bytes()));
    let first_offset = message.offsets().next().unwrap_or(0);
    format!("{stream}-{}-{first_offset:020}-{digest:016x}.tsfile", message.partition)
}
