//! The backup file: a first line with the format version, and then the header, the pages and an end
//! marker. Each of these parts is preceded by its length, and followed by a checksum that also
//! covers all earlier parts.

use std::{collections::BTreeMap, io, pin::Pin};

use bytes::{BufMut, Bytes, BytesMut};
use futures::{StreamExt, stream};
use runnel_catalog::{Catalog, ClusterInfo, FeatureVersion, GroupId};
use runnel_cluster::{MESSAGE_BYTES, Restore};
use runnel_consensus::Page;
use runnel_error::{Error, Result, error};
use runnel_migration::migrate_catalog_page;
use runnel_storage::{FORMAT_VERSION, codec};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use xxhash_rust::xxh3::xxh3_64_with_seed;

const TITLE: &str = "runnel backup, format ";

/// The first part of a backup.
#[derive(Serialize, Deserialize)]
pub(crate) struct BackupHeader {
    pub(crate) cluster: ClusterInfo,
    /// How many log entries each group had applied when its snapshot was taken.
    pub(crate) applied_ends: BTreeMap<GroupId, u64>,
}

#[derive(Serialize, Deserialize)]
enum Part {
    Header(BackupHeader),
    Page(GroupId, Page),
    End,
}

/// Encodes the parts of a backup, which must be written in the order of the calls.
#[derive(Default)]
pub(crate) struct BackupWriter {
    checksum: u64,
}

impl BackupWriter {
    pub(crate) fn header(&mut self, header: BackupHeader) -> Result<Bytes> {
        self.part(&format!("{TITLE}{FORMAT_VERSION}\n"), &Part::Header(header))
    }

    pub(crate) fn page(&mut self, group: GroupId, page: Page) -> Result<Bytes> {
        self.part("", &Part::Page(group, page))
    }

    pub(crate) fn end(&mut self) -> Result<Bytes> {
        self.part("", &Part::End)
    }

    fn part(&mut self, title: &str, part: &Part) -> Result<Bytes> {
        let body = codec::encode(part)?;
        let mut bytes = BytesMut::from(title);
        self.checksum = xxh3_64_with_seed(&body, self.checksum);
        bytes.put_u32(body.len() as u32);
        bytes.put(body);
        bytes.put_u64(self.checksum);
        Ok(bytes.freeze())
    }
}

/// Reads and verifies a backup, and migrates one of an older format as it goes.
pub struct BackupReader {
    input: Pin<Box<dyn AsyncBufRead + Send>>,
    checksum: u64,
    /// The backup's format version, once the header has been read.
    format: u32,
}

impl BackupReader {
    /// Wraps the bytes of a backup file. Nothing is read yet.
    pub fn new(input: impl AsyncBufRead + Send + 'static) -> Self {
        Self { input: Box::pin(input), checksum: 0, format: FORMAT_VERSION }
    }

    /// Reads the header. The pages are read as the new cluster takes them.
    pub async fn into_restore(mut self) -> Result<Restore> {
        let BackupHeader { cluster, applied_ends } = self.header().await?;
        let pages = stream::try_unfold(self, async |mut reader| {
            Ok(reader.next_page().await?.map(|page| (page, reader)))
        });
        Ok(Restore { cluster, applied_ends, pages: pages.boxed() })
    }

    async fn header(&mut self) -> Result<BackupHeader> {
        let mut line = Vec::new();
        (&mut self.input).take(64).read_until(b'\n', &mut line).await.map_err(unreadable)?;
        let version = str::from_utf8(&line)
            .ok()
            .and_then(|line| line.strip_prefix(TITLE)?.trim_end().parse().ok());
        match version {
            None => Err(error!(
                Invalid,
                "this is not a backup; if it is a compressed one, unpack it first"
            )),
            Some(format @ 1..=FORMAT_VERSION) => match self.part().await? {
                Part::Header(header) => {
                    self.format = format;
                    Ok(header)
                }
                _ => Err(damaged()),
            },
            Some(other) => Err(error!(
                Invalid,
                "the backup has format {other}, and this version reads formats 1 to {FORMAT_VERSION}"
            )),
        }
    }

    /// Returns `None` only at the end of a complete backup.
    async fn next_page(&mut self) -> Result<Option<(GroupId, Page)>> {
        match self.part().await? {
            Part::Page(group, mut page) => {
                if group == GroupId::Catalog {
                    check_feature_version(&page)?;
                    migrate_catalog_page(&mut page, self.format)?;
                }
                Ok(Some((group, page)))
            }
            Part::End if self.input.fill_buf().await.map_err(unreadable)?.is_empty() => Ok(None),
            Part::End => Err(error!(Invalid, "something follows the end of the backup")),
            Part::Header(_) => Err(damaged()),
        }
    }

    async fn part(&mut self) -> Result<Part> {
        let length = self.input.read_u32().await.map_err(unreadable)? as usize;
        if length > MESSAGE_BYTES {
            return Err(damaged());
        }
        let mut body = vec![0; length];
        self.input.read_exact(&mut body).await.map_err(unreadable)?;
        self.checksum = xxh3_64_with_seed(&body, self.checksum);
        if self.input.read_u64().await.map_err(unreadable)? != self.checksum {
            return Err(damaged());
        }
        codec::decode(&body).map_err(|_| damaged())
    }
}

/// The version is on the backup's first page, so a newer backup is refused before it has been uploaded.
fn check_feature_version(page: &Page) -> Result<()> {
    match Catalog::feature_version_in(&page.records)? {
        Some(needed) if needed > FeatureVersion::SUPPORTED => Err(error!(
            Invalid,
            "the backup needs feature version {needed}, and this node supports only {}; restore it with the version that took it",
            FeatureVersion::SUPPORTED
        )),
        _ => Ok(()),
    }
}

fn damaged() -> Error {
    error!(Invalid, "the backup is damaged")
}

fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Invalid, "the backup is cut short"),
        _ => error!(Unavailable, "the backup stopped arriving: {cause}"),
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;

    fn pages_in(file: Vec<u8>) -> Result<usize> {
        block_on(async {
            let mut reader = BackupReader::new(io::Cursor::new(file));
            let mut pages = 0;
            reader.header().await?;
            while reader.next_page().await?.is_some() {
                pages += 1;
            }
            Ok(pages)
        })
    }

    #[test]
    fn every_format_up_to_this_one_is_read() {
        let in_format = |version: u32| {
            let mut writer = BackupWriter::default();
            let header =
                BackupHeader { cluster: ClusterInfo::default(), applied_ends: BTreeMap::new() };
            let start = writer.part(&format!("{TITLE}{version}\n"), &Part::Header(header));
            pages_in([start.unwrap(), writer.end().unwrap()].concat())
        };
        for version in 1..=FORMAT_VERSION {
            assert_eq!(in_format(version).unwrap(), 0);
        }
        for version in [0, FORMAT_VERSION + 1] {
            let message = in_format(version).unwrap_err().message;
            assert!(message.contains(&format!("has format {version}")), "{message}");
        }
    }

    #[test]
    fn no_flipped_bit_lost_tail_or_missing_page_goes_unnoticed() {
        let mut writer = BackupWriter::default();
        let page = || Page { records: vec![("key".into(), "value".into())], payloads: Vec::new() };
        let header =
            BackupHeader { cluster: ClusterInfo::default(), applied_ends: BTreeMap::new() };
        let parts = [
            writer.header(header),
            writer.page(GroupId::Catalog, page()),
            writer.page(GroupId::Catalog, page()),
            writer.end(),
        ];
        let parts = parts.map(Result::unwrap);
        let whole = parts.concat();
        assert_eq!(pages_in(whole.clone()).unwrap(), 2);

        assert!(pages_in([&parts[..1], &parts[2..]].concat().concat()).is_err());
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 0x40;
            assert!(
                pages_in(flipped).is_err() && pages_in(whole[..position].to_vec()).is_err(),
                "{position}"
            );
        }
    }

    #[test]
    fn a_backup_of_a_newer_feature_version_is_refused_at_its_first_page() {
        let taken_at = |version: u32| {
            let mut writer = BackupWriter::default();
            let header =
                BackupHeader { cluster: ClusterInfo::default(), applied_ends: BTreeMap::new() };
            let records = vec![("f".into(), codec::encode(&FeatureVersion(version)).unwrap())];
            let page = Page { records, payloads: Vec::new() };
            let parts = [writer.header(header), writer.page(GroupId::Catalog, page), writer.end()];
            pages_in(parts.map(Result::unwrap).concat())
        };
        let FeatureVersion(supported) = FeatureVersion::SUPPORTED;
        assert_eq!(taken_at(supported).unwrap(), 1);
        assert!(taken_at(supported + 1).unwrap_err().message.contains("needs feature version"));
    }
}
