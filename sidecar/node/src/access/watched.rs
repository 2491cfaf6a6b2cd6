//! Files that are read again when they change.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use itertools::Itertools;
use tokio::{sync::watch, time::sleep};

use crate::error::{Result, blocking, error};

/// The kubelet swaps a link above the files, so their contents are compared and no event is awaited.
const INTERVAL: Duration = Duration::from_secs(1);

/// What some files last held that made sense.
pub(crate) struct Watched<T>(watch::Receiver<Arc<T>>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Watched<T> {
    pub(super) async fn open<const N: usize>(
        paths: [PathBuf; N],
        parse: fn(&[Vec<u8>; N]) -> Result<T>,
    ) -> Result<Self> {
        let files = Files { paths, parse };
        let first = files.read().await?;
        let (sender, receiver) = watch::channel(Arc::new(files.parse(first.clone()).await?));
        let mut seen = Some(first);
        tokio::spawn(async move {
            while !sender.is_closed() {
                sleep(INTERVAL).await;
                let contents = files.read().await;
                if contents.as_ref().ok() == seen.as_ref() {
                    continue;
                }
                seen = contents.as_ref().ok().cloned();
                match async { files.parse(contents?).await }.await {
                    Ok(value) => {
                        sender.send_replace(Arc::new(value));
                        tracing::info!(files = %files.names(), "loaded again");
                    }
                    Err(error) => tracing::warn!(%error, "keeping what was loaded before"),
                }
            }
        });
        Ok(Self(receiver))
    }

    pub(crate) fn current(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

struct Files<T, const N: usize> {
    paths: [PathBuf; N],
    parse: fn(&[Vec<u8>; N]) -> Result<T>,
}

impl<T: Send + 'static, const N: usize> Files<T, N> {
    async fn read(&self) -> Result<[Vec<u8>; N]> {
        let paths = self.paths.clone();
        blocking(move || {
            let mut contents = [const { Vec::new() }; N];
            for (path, bytes) in paths.iter().zip(&mut contents) {
                let saved = fs::read(path)
                    .map_err(|cause| error!(Invalid, "cannot read {}: {cause}", path.display()))?;
                *bytes = saved.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&saved).into();
            }
            Ok(contents)
        })
        .await
    }

    async fn parse(&self, contents: [Vec<u8>; N]) -> Result<T> {
        let parse = self.parse;
        let parsed = blocking(move || parse(&contents)).await;
        parsed.map_err(|cause| error!(Invalid, "cannot use {}: {cause}", self.names()))
    }

    fn names(&self) -> String {
        self.paths.iter().map(|path| path.display()).join(", ")
    }
}
