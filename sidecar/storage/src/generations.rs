//! fjall has no range delete, and tombstones free no space in a log. So payloads go into a series
//! of keyspaces for each retention class, and space comes back a keyspace at a time.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use fjall::{AbstractTree, Database, Keyspace, KvSeparationOptions};
use lsm_tree::{Guard, SeqNo};
use parking_lot::{Mutex, RwLock};

use crate::{
    PayloadKey, Result, RetentionClass, Shelf,
    memtables::{self, Memtables},
    sample::Sample,
};

/// A generation grows to this fraction of its class. Their number then grows with the logarithm of
/// the data, and stays far below the thousand at which fjall cannot open.
const GENERATIONS_PER_CLASS_SIZE: u64 = 16;

pub(crate) struct Generation {
    pub(crate) keyspace: Keyspace,
    pub(crate) class: RetentionClass,
    number: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    bytes: u64,
    first_entries: HashMap<Shelf, u64>,
    sample: Sample,
    /// Whether the sample also covers what an earlier process wrote.
    is_sampled: bool,
}

impl Generation {
    fn open(database: &Database, class: RetentionClass, number: u64) -> Result<Self> {
        let keyspace =
            database.keyspace(&format!("{}{number}", class.keyspace_prefix()), || {
                memtables::keyspace_options()
                    .with_kv_separation(Some(KvSeparationOptions::default()))
            })?;
        let (bytes, is_sampled) = (keyspace.disk_space(), keyspace.is_empty()?);
        let mut contents = Contents { bytes, is_sampled, ..Contents::default() };
        let mut next = Shelf(0);
        while let Some(first) = keyspace.range(next.prefix()..).next() {
            let (shelf, key) = PayloadKey::from_bytes(class, &first.key()?)?;
            contents.first_entries.insert(shelf, key.entry);
            next = Shelf(shelf.0 + 1);
        }
        Ok(Self { keyspace, class, number, contents: Mutex::new(contents) })
    }

    fn may_hold(&self, shelf: Shelf, key: &PayloadKey) -> bool {
        self.class == key.class
            && self.contents.lock().first_entries.get(&shelf).is_some_and(|&at| at <= key.entry)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Result<(Shelf, PayloadKey)>> {
        // Through the tree, since fjall's own iterator would keep every later memtable in memory.
        let keys = self.keyspace.tree.iter(SeqNo::MAX, None);
        keys.map(|guard| {
            PayloadKey::from_bytes(self.class, &guard.key().map_err(fjall::Error::from)?)
        })
    }

    /// Reads the keys if this is the first call since the store was opened.
    pub(crate) fn sample(&self) -> Result<Sample> {
        if !self.contents.lock().is_sampled {
            for key in self.keys() {
                let (shelf, key) = key?;
                let bytes = self.keyspace.size_of(key.to_bytes(shelf))?.unwrap_or(0);
                self.contents.lock().sample.add(shelf, key, bytes.into());
            }
        }
        let mut contents = self.contents.lock();
        contents.is_sampled = true;
        Ok(contents.sample.clone())
    }
}

pub(crate) struct Generations {
    database: Database,
    pub(crate) least_bytes: u64,
    /// Oldest first. The last of each class is open for writing.
    all: RwLock<Vec<Arc<Generation>>>,
}

impl Generations {
    pub(crate) fn open(database: Database, least_bytes: u64) -> Result<Self> {
        let mut all = Vec::new();
        for name in database.list_keyspace_names() {
            for class in RetentionClass::ALL {
                if let Some(Ok(number)) = name.strip_prefix(class.keyspace_prefix()).map(str::parse)
                {
                    all.push(Arc::new(Generation::open(&database, class, number)?));
                }
            }
        }
        all.sort_by_key(|generation| generation.number);
        Ok(Self { database, least_bytes, all: RwLock::new(all) })
    }

    pub(crate) fn keyspaces(&self) -> Vec<Keyspace> {
        self.all.read().iter().map(|generation| generation.keyspace.clone()).collect()
    }

    /// Looks from the newest, which wins when Raft has truncated an entry and written it again.
    pub(crate) fn get(&self, shelf: Shelf, key: &PayloadKey) -> Result<Option<Bytes>> {
        // Held throughout, so that a payload cannot be copied and deleted between two looks.
        let (all, bytes) = (self.all.read(), key.to_bytes(shelf));
        for generation in all.iter().rev().filter(|it| it.may_hold(shelf, key)) {
            if let Some(rows) = generation.keyspace.get(&bytes)? {
                return Ok(Some(rows.into()));
            }
        }
        Ok(None)
    }

    /// None if a newer generation has the key, with a copy or with the rows that replaced these.
    pub(crate) fn get_unless_replaced(
        &self,
        holder: &Generation,
        shelf: Shelf,
        key: &PayloadKey,
    ) -> Result<Option<Bytes>> {
        let bytes = key.to_bytes(shelf);
        for newer in
            self.all.read().iter().filter(|it| it.number > holder.number && it.may_hold(shelf, key))
        {
            if newer.keyspace.contains_key(&bytes)? {
                return Ok(None);
            }
        }
        Ok(holder.keyspace.get(&bytes)?.map(Bytes::from))
    }

    /// The keyspace that takes this payload. Only the writer thread calls this.
    pub(crate) fn admit(&self, shelf: Shelf, key: &PayloadKey, bytes: usize) -> Result<Keyspace> {
        let generation = match self.newest(key.class) {
            Some(generation) => generation,
            None => self.begin(key.class, 0)?,
        };
        let mut contents = generation.contents.lock();
        contents.bytes += bytes as u64;
        contents.sample.add(shelf, *key, bytes as u64);
        let first = contents.first_entries.entry(shelf).or_insert(key.entry);
        *first = key.entry.min(*first);
        Ok(generation.keyspace.clone())
    }

    pub(crate) fn full_classes(&self) -> Vec<RetentionClass> {
        let open = RetentionClass::ALL.into_iter().filter_map(|class| self.newest(class));
        open.filter(|it| self.is_full(it)).map(|it| it.class).collect()
    }

    /// Only the writer thread calls this, between commits.
    pub(crate) fn close(&self, class: RetentionClass, memtables: &mut Memtables) -> Result<()> {
        let Some(open) = self.newest(class) else { return Ok(()) };
        memtables.flush(&open.keyspace)?;
        self.begin(class, open.number + 1).map(drop)
    }

    pub(crate) fn of_class(&self, class: RetentionClass) -> Vec<Arc<Generation>> {
        self.all.read().iter().filter(|generation| generation.class == class).cloned().collect()
    }

    pub(crate) fn is_open(&self, generation: &Generation) -> bool {
        self.newest(generation.class).is_some_and(|newest| newest.number == generation.number)
    }

    pub(crate) fn delete(&self, dead: &Arc<Generation>) -> Result<()> {
        self.all.write().retain(|generation| !Arc::ptr_eq(generation, dead));
        // fjall keeps a deleted keyspace's files open if they have been read, and their space with
        // them. It closes only those that the tree has dropped.
        dead.keyspace.tree.drop_range::<&[u8], _>(..).map_err(fjall::Error::from)?;
        Ok(self.database.delete_keyspace(dead.keyspace.clone())?)
    }

    fn newest(&self, class: RetentionClass) -> Option<Arc<Generation>> {
        self.all.read().iter().rfind(|generation| generation.class == class).cloned()
    }

    fn is_full(&self, open: &Generation) -> bool {
        let bytes = |generation: &Generation| generation.contents.lock().bytes;
        let class_bytes = || self.of_class(open.class).iter().map(|it| bytes(it)).sum::<u64>();
        bytes(open) >= self.least_bytes && bytes(open) >= class_bytes() / GENERATIONS_PER_CLASS_SIZE
    }

    fn begin(&self, class: RetentionClass, number: u64) -> Result<Arc<Generation>> {
        let generation = Arc::new(Generation::open(&self.database, class, number)?);
        self.all.write().push(generation.clone());
        Ok(generation)
    }
}
