use std::{io, path::PathBuf};

use crate::format::FORMAT_VERSION;

/// The result of an operation on the store.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on the store failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another node is using the data folder {0:?}; stop it, or choose another folder")]
    Locked(PathBuf),
    #[error(
        "the data folder {folder:?} has format {found}, and this version reads up to format \
         {FORMAT_VERSION}; run the newer version that wrote it"
    )]
    NewerFormat { folder: PathBuf, found: u32 },
    #[error("cannot use the data folder {folder:?}: {cause}")]
    Folder { folder: PathBuf, cause: io::Error },
    #[error("the stored data is damaged: {0}")]
    Damaged(String),
    /// One of fjall's threads has failed, and fjall does not say why.
    #[error("the disk failed or is full: a flush or a compaction has stopped")]
    Poisoned,
    /// The data passes its checksums, but a newer version of the program wrote it.
    #[error("{0}; run the version that the other nodes do")]
    Unsupported(String),
    #[error("a record cannot be encoded: {0}")]
    Encode(#[from] rmp_serde::encode::Error),
    #[error("the disk failed: {0}")]
    Disk(String),
    #[error("the disk is nearly full, with less than {} MiB free; grow it, or delete a stream", .reserve_bytes >> 20)]
    NearlyFull { reserve_bytes: u64 },
    #[error("the store has stopped")]
    Stopped,
}

impl From<fjall::Error> for Error {
    fn from(error: fjall::Error) -> Self {
        use fjall::{Error as Fjall, LsmError};
        use io::ErrorKind::{InvalidData, InvalidInput, NotFound, UnexpectedEof};
        match error {
            Fjall::Io(cause) | Fjall::Storage(LsmError::Io(cause)) => match cause.kind() {
                // Reading or seeking in a truncated file fails with one of these.
                UnexpectedEof | InvalidInput | InvalidData => {
                    Self::Damaged(format!("a file is cut short or garbled: {cause}"))
                }
                NotFound => Self::Damaged("one of the database's files is missing".into()),
                _ => cause.into(),
            },
            Fjall::InvalidVersion(None) => {
                Self::Damaged("the database's version file is garbled".into())
            }
            Fjall::Storage(LsmError::ChecksumMismatch { .. }) => {
                Self::Damaged("a checksum does not match".into())
            }
            Fjall::Storage(cause) => Self::Damaged(format!("{cause:?}")),
            Fjall::JournalRecovery(cause) => Self::Damaged(format!("in the journal: {cause:?}")),
            cause @ (Fjall::Decompress(_)
            | Fjall::InvalidTrailer
            | Fjall::InvalidTag(_)
            | Fjall::Unrecoverable) => Self::Damaged(format!("{cause:?}")),
            Fjall::Poisoned => Self::Poisoned,
            other => Self::Disk(other.to_string()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Disk(error.to_string())
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}
