//! Files that are read again when they change.

use std::{fs, path::PathBuf, sync::Arc, time::Duration};

use itertools::Itertools;
use runnel_env::Env;
use runnel_error::{Result, blocking, error};
use tokio::{sync::watch, time::sleep};

/// How often the files are read and compared. The kubelet updates a Secret by swapping a symlink
/// above its files, so watching the files for events would miss that.
const INTERVAL: Duration = Duration::from_secs(1);

/// The value that some files last parsed to. A change that does not parse is logged and ignored.
pub struct Watched<T>(watch::Receiver<Arc<T>>);

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Watched<T> {
    /// Reads and parses the files, and then polls them for as long as a clone of the result lives.
    pub async fn open<const N: usize>(
        env: &Env,
        paths: [PathBuf; N],
        parse: impl Fn(&[Vec<u8>; N]) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Self> {
        let files = Files { env: env.clone(), paths, parse: Arc::new(parse) };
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

    pub fn current(&self) -> Arc<T> {
        self.0.borrow().clone()
    }
}

struct Files<T, const N: usize> {
    env: Env,
    paths: [PathBuf; N],
    parse: Arc<Parse<T, N>>,
}

type Parse<T, const N: usize> = dyn Fn(&[Vec<u8>; N]) -> Result<T> + Send + Sync;

impl<T: Send + 'static, const N: usize> Files<T, N> {
    async fn read(&self) -> Result<[Vec<u8>; N]> {
        let paths = self.paths.clone();
        blocking(&self.env, move || {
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
        let parse = self.parse.clone();
        let parsed = blocking(&self.env, move || parse(&contents)).await;
        parsed.map_err(|cause| error!(Invalid, "cannot use {}: {cause}", self.names()))
    }

    fn names(&self) -> String {
        self.paths.iter().map(|path| path.display()).join(", ")
    }
}
