//! A host's data folder: a few real files, and a model of the database beside them.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use rand::Rng;
use runnel_storage::{Namespace, OpenEngine, PayloadKey, Space};

use crate::disk::{
    engine::{Disk, ROOMY_BYTES},
    image::Image,
};

pub(crate) struct Volume {
    path: PathBuf,
    disk: Disk,
}

/// A volume as a snapshot of it would have it.
#[derive(Default)]
pub(crate) struct VolumeCopy {
    /// Each entry's name, with its contents unless it is a folder.
    entries: Vec<(PathBuf, Option<Vec<u8>>)>,
    image: Image,
}

impl Volume {
    pub(crate) fn new(path: PathBuf, seed: u64) -> Self {
        fs::create_dir_all(&path).unwrap();
        Self { path, disk: Disk::new(seed) }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn engine(&self) -> Arc<dyn OpenEngine> {
        Arc::new(self.disk.clone())
    }

    /// Makes every sync fail, until the next process starts.
    pub(crate) fn break_syncs(&self) {
        self.disk.0.lock().is_broken = true;
    }

    pub(crate) fn is_broken(&self) -> bool {
        self.disk.0.lock().is_broken
    }

    /// Call it once the process is gone.
    pub(crate) fn lose_unsynced(&self) {
        self.disk.0.lock().lose_unsynced();
    }

    /// `None` gives it plenty.
    pub(crate) fn set_free_bytes(&self, bytes: Option<u64>) {
        self.disk.0.lock().free_bytes = bytes.unwrap_or(ROOMY_BYTES);
    }

    /// Damages about one payload in eight.
    pub(crate) fn rot(&self) {
        let state = &mut *self.disk.0.lock();
        let ids = state.synced.payloads.keys().filter(|_| state.random.random_ratio(1, 8));
        state.rotten.extend(ids.copied());
    }

    pub(crate) fn is_rotten(&self) -> bool {
        let state = self.disk.0.lock();
        state.rotten.iter().any(|id| state.visible.payloads.contains_key(id))
    }

    pub(crate) fn replicas_with_records(&self) -> BTreeSet<Namespace> {
        let image = &self.disk.0.lock().visible;
        let keys = Space::ALL.into_iter().flat_map(|space| image.records(space).keys());
        keys.filter_map(|key| Namespace::of_key(key))
            .filter(|namespace| *namespace != Namespace::STORE)
            .collect()
    }

    /// Each payload, with its replica and its rows.
    pub(crate) fn payloads(&self) -> Vec<(Namespace, PayloadKey, Bytes)> {
        self.disk
            .0
            .lock()
            .visible
            .payloads
            .iter()
            .map(|(id, (key, rows))| (id.0, *key, rows.clone()))
            .collect()
    }

    pub(crate) fn copy(&self) -> VolumeCopy {
        let entries = fs::read_dir(&self.path).unwrap().map(|entry| entry.unwrap().path());
        let entries = entries.map(|path| (path.clone(), fs::read(path).ok())).collect();
        VolumeCopy { entries, image: self.disk.0.lock().synced.clone() }
    }

    /// Puts an earlier copy back, or empties the volume if given the default one.
    pub(crate) fn restore(&self, VolumeCopy { entries, image }: VolumeCopy) {
        fs::remove_dir_all(&self.path).unwrap();
        fs::create_dir(&self.path).unwrap();
        for (path, contents) in entries {
            contents
                .map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes))
                .unwrap();
        }
        let mut state = self.disk.0.lock();
        state.restore(image);
        state.rotten.clear();
    }
}
