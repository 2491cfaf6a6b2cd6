//! fjall has no range delete, and tombstones free no space in a log. So payloads go into a series
//! of keyspaces for each retention class, and a keyspace is deleted once all that it holds is dead.

use std::{collections::HashMap, ops::Bound, sync::Arc};

use bytes::Bytes;
use fjall::{AbstractTree, Database, Keyspace, KvSeparationOptions, UserKey};
use parking_lot::{Mutex, RwLock};

use crate::{
    PayloadKey, Result, RetentionClass, Shelf,
    memtables::{self, Memtables},
};

/// A generation grows to this fraction of its class. Their number then grows with the logarithm of
/// the data, and stays far below the thousand at which fjall cannot open.
const GENERATIONS_PER_CLASS_SIZE: u64 = 16;

pub(crate) struct Generation {
    pub(crate) keyspace: Keyspace,
    class: RetentionClass,
    number: u64,
    contents: Mutex<Contents>,
}

#[derive(Default)]
struct Contents {
    bytes: u64,
    first_entries: HashMap<Shelf, u64>,
    /// Every key before this one is known to be dead.
    first_live_key: Option<UserKey>,
}

impl Generation {
    fn open(database: &Database, class: RetentionClass, number: u64) -> Result<Self> {
        let keyspace =
            database.keyspace(&format!("{}{number}", class.keyspace_prefix()), || {
                memtables::keyspace_options()
                    .with_kv_separation(Some(KvSeparationOptions::default()))
            })?;
        let mut contents = Contents { bytes: keyspace.disk_space(), ..Contents::default() };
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

    /// What is dead stays dead, so each call goes on from where the last one stopped.
    fn is_dead(&self, is_live: &impl Fn(Shelf, &PayloadKey) -> bool) -> Result<bool> {
        let from = self.contents.lock().first_live_key.clone();
        for guard in
            self.keyspace.range((from.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded))
        {
            let key = guard.key()?;
            let (shelf, payload) = PayloadKey::from_bytes(self.class, &key)?;
            if is_live(shelf, &payload) {
                self.contents.lock().first_live_key = Some(key);
                return Ok(false);
            }
        }
        Ok(true)
    }
}

pub(crate) struct Generations {
    database: Database,
    least_bytes: u64,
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
        let candidates: Vec<_> =
            self.all.read().iter().filter(|g| g.may_hold(shelf, key)).cloned().collect();
        let bytes = key.to_bytes(shelf);
        for generation in candidates.iter().rev() {
            if let Some(rows) = generation.keyspace.get(&bytes)? {
                return Ok(Some(rows.into()));
            }
        }
        Ok(None)
    }

    /// The keyspace that takes this payload. Only the writer thread calls this.
    pub(crate) fn admit(&self, shelf: Shelf, key: &PayloadKey, bytes: usize) -> Result<Keyspace> {
        let generation = match self.newest(key.class) {
            Some(generation) => generation,
            None => self.begin(key.class, 0)?,
        };
        let mut contents = generation.contents.lock();
        contents.bytes += bytes as u64;
        let first = contents.first_entries.entry(shelf).or_insert(key.entry);
        *first = key.entry.min(*first);
        Ok(generation.keyspace.clone())
    }

    pub(crate) fn any_is_full(&self) -> bool {
        RetentionClass::ALL
            .into_iter()
            .filter_map(|class| self.newest(class))
            .any(|it| self.is_full(&it))
    }

    /// Closes the generations that are full. Only the writer thread calls this, between commits.
    pub(crate) fn close_full(&self, memtables: &mut Memtables) -> Result<()> {
        for class in RetentionClass::ALL {
            if let Some(open) = self.newest(class)
                && self.is_full(&open)
            {
                memtables.flush(&open.keyspace)?;
                self.begin(class, open.number + 1)?;
            }
        }
        Ok(())
    }

    /// The closed generations that hold nothing live.
    pub(crate) fn dead(
        &self,
        is_live: impl Fn(Shelf, &PayloadKey) -> bool,
    ) -> Result<Vec<Arc<Generation>>> {
        let all = self.all.read().clone();
        let mut dead = Vec::new();
        for (position, generation) in all.iter().enumerate() {
            let is_closed = all[position + 1..].iter().any(|later| later.class == generation.class);
            if is_closed && generation.is_dead(&is_live)? {
                dead.push(generation.clone());
            }
        }
        Ok(dead)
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
        let class_bytes = || -> u64 {
            self.all.read().iter().filter(|g| g.class == open.class).map(|g| bytes(g)).sum()
        };
        bytes(open) >= self.least_bytes && bytes(open) >= class_bytes() / GENERATIONS_PER_CLASS_SIZE
    }

    fn begin(&self, class: RetentionClass, number: u64) -> Result<Arc<Generation>> {
        let generation = Arc::new(Generation::open(&self.database, class, number)?);
        self.all.write().push(generation.clone());
        Ok(generation)
    }
}
