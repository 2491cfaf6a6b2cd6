//! Where payloads are stored.
//!
//! fjall has no range delete, and tombstones free no space in a log. So payloads go into
//! *segments*: key-value separated keyspaces that are deleted whole. Each retention class has its
//! own series of segments, of which only the newest, the *active* one, takes writes. It is rolled
//! when it reaches `Options::segment_bytes` or a fixed fraction of its class, whichever is more.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use fjall::{AbstractTree, Database, Keyspace, KvSeparationOptions};
use lsm_tree::{Guard, SeqNo};
use parking_lot::{Mutex, RwLock};

use crate::{
    database::{
        memtables::{self, Memtables},
        sample::Sample,
    },
    error::Result,
    folder::Folder,
    namespace::Namespace,
    payload::{PayloadKey, RetentionClass},
};

/// A segment is not full until it holds its class's bytes divided by this. The number of segments
/// then grows with the logarithm of the data, and stays far below the thousand keyspaces at which
/// fjall fails to open.
const CLASS_TO_SEGMENT_SIZE_RATIO: u64 = 16;

pub(crate) struct Segment {
    keyspace: Keyspace,
    pub(crate) class: RetentionClass,
    /// Rises within a class, so the segment with the higher number has the later write of a key.
    pub(crate) number: u64,
    summary: Mutex<Summary>,
}

/// What is kept in memory about a segment's payloads.
#[derive(Default)]
struct Summary {
    bytes: u64,
    /// The lowest Raft index of each namespace's payloads, which lets a read skip the segment.
    first_entries: HashMap<Namespace, u64>,
    sample: Sample,
    /// Whether the sample also covers what was written before the store was opened.
    is_sample_complete: bool,
}

impl Segment {
    /// Opens a segment, creating it if need be.
    fn open(
        database: &Database,
        folder: &Folder,
        class: RetentionClass,
        number: u64,
    ) -> Result<Self> {
        let name = format!("{}{number}", class.keyspace_prefix());
        let keyspace = database.keyspace(&name, || {
            memtables::keyspace_options().with_kv_separation(Some(KvSeparationOptions::default()))
        })?;
        folder.set_keyspace_listed(keyspace.id(), true)?;
        let mut summary = Summary {
            bytes: keyspace.disk_space(),
            is_sample_complete: keyspace.is_empty()?,
            ..Summary::default()
        };
        let mut next = Namespace(0);
        while let Some(first) = keyspace.range(next.prefix()..).next() {
            let (namespace, key) = PayloadKey::from_bytes(class, &first.key()?)?;
            summary.first_entries.insert(namespace, key.entry);
            next = Namespace(namespace.0 + 1);
        }
        Ok(Self { keyspace, class, number, summary: Mutex::new(summary) })
    }

    fn bytes(&self) -> u64 {
        self.summary.lock().bytes
    }

    fn may_hold(&self, namespace: Namespace, key: &PayloadKey) -> bool {
        let first_entry = || self.summary.lock().first_entries.get(&namespace).copied();
        self.class == key.class && first_entry().is_some_and(|first| first <= key.entry)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = Result<(Namespace, PayloadKey)>> {
        // This iterates over the LSM tree itself, because fjall's iterator would keep every later
        // memtable in memory.
        let keys = self.keyspace.tree.iter(SeqNo::MAX, None);
        keys.map(|guard| {
            PayloadKey::from_bytes(self.class, &guard.key().map_err(fjall::Error::from)?)
        })
    }

    /// A sample of the payloads. For a segment that is older than this process, the first call
    /// reads all its keys.
    pub(crate) fn sample(&self) -> Result<Sample> {
        if !self.summary.lock().is_sample_complete {
            for key in self.keys() {
                let (namespace, key) = key?;
                let bytes = self.keyspace.size_of(key.to_bytes(namespace))?.unwrap_or(0);
                self.summary.lock().sample.add(namespace, key, bytes.into());
            }
        }
        let mut summary = self.summary.lock();
        summary.is_sample_complete = true;
        Ok(summary.sample.clone())
    }
}

/// The segments of all retention classes.
pub(crate) struct Segments {
    database: Database,
    folder: Arc<Folder>,
    /// The smallest size at which a segment is full.
    pub(crate) min_full_bytes: u64,
    /// Each class's segments are in the order of their numbers, so its last is the active one.
    all: RwLock<Vec<Arc<Segment>>>,
}

impl Segments {
    pub(crate) fn open(
        database: Database,
        folder: Arc<Folder>,
        min_full_bytes: u64,
    ) -> Result<Self> {
        let mut all = Vec::new();
        for name in database.list_keyspace_names() {
            for class in RetentionClass::ALL {
                if let Some(Ok(number)) = name.strip_prefix(class.keyspace_prefix()).map(str::parse)
                {
                    all.push(Arc::new(Segment::open(&database, &folder, class, number)?));
                }
            }
        }
        all.sort_by_key(|segment| segment.number);
        Ok(Self { database, folder, min_full_bytes, all: RwLock::new(all) })
    }

    pub(crate) fn keyspaces(&self) -> Vec<Keyspace> {
        self.all.read().iter().map(|segment| segment.keyspace.clone()).collect()
    }

    pub(crate) fn with_keyspace(&self, keyspace: &Keyspace) -> Option<Arc<Segment>> {
        self.all.read().iter().find(|segment| segment.keyspace.id() == keyspace.id()).cloned()
    }

    /// Reads a payload from the newest segment that has its key. An older segment may have other
    /// rows under the same key, if Raft truncated an entry and then wrote that index again.
    pub(crate) fn get(&self, namespace: Namespace, key: &PayloadKey) -> Result<Option<Bytes>> {
        let key_bytes = key.to_bytes(namespace);
        // The lock is held for the whole search. Otherwise a payload could be copied to a segment
        // that was already searched, and deleted from one that was not.
        let all = self.all.read();
        for segment in all.iter().rev().filter(|segment| segment.may_hold(namespace, key)) {
            if let Some(rows) = segment.keyspace.get(&key_bytes)? {
                return Ok(Some(rows.into()));
            }
        }
        Ok(None)
    }

    /// Reads a payload from `source`. Returns `None` if a newer segment has the key, whether with
    /// a copy of the rows or with the rows that replaced them.
    pub(crate) fn get_unless_replaced(
        &self,
        source: &Segment,
        namespace: Namespace,
        key: &PayloadKey,
    ) -> Result<Option<Bytes>> {
        let key_bytes = key.to_bytes(namespace);
        for segment in self.all.read().iter() {
            if segment.number > source.number
                && segment.may_hold(namespace, key)
                && segment.keyspace.contains_key(&key_bytes)?
            {
                return Ok(None);
            }
        }
        Ok(source.keyspace.get(&key_bytes)?.map(Bytes::from))
    }

    /// Accounts for a new payload in the active segment of its class, and returns the keyspace to
    /// write it to. Only the writer thread calls this.
    pub(crate) fn allocate(
        &self,
        namespace: Namespace,
        key: &PayloadKey,
        bytes: usize,
    ) -> Result<Keyspace> {
        let segment = match self.active(key.class) {
            Some(segment) => segment,
            None => self.create(key.class, 0)?,
        };
        let mut summary = segment.summary.lock();
        summary.bytes += bytes as u64;
        summary.sample.add(namespace, *key, bytes as u64);
        let first = summary.first_entries.entry(namespace).or_insert(key.entry);
        *first = key.entry.min(*first);
        Ok(segment.keyspace.clone())
    }

    /// The classes whose active segment is full.
    pub(crate) fn full_classes(&self) -> Vec<RetentionClass> {
        let active = RetentionClass::ALL.into_iter().filter_map(|class| self.active(class));
        active.filter(|segment| self.is_full(segment)).map(|segment| segment.class).collect()
    }

    /// Flushes a class's active segment and starts the next. Only the writer thread calls this,
    /// between commits.
    pub(crate) fn roll(&self, class: RetentionClass, memtables: &mut Memtables) -> Result<()> {
        let Some(active) = self.active(class) else { return Ok(()) };
        memtables.flush(&active.keyspace)?;
        self.create(class, active.number + 1).map(drop)
    }

    pub(crate) fn of_class(&self, class: RetentionClass) -> Vec<Arc<Segment>> {
        self.all.read().iter().filter(|segment| segment.class == class).cloned().collect()
    }

    pub(crate) fn is_active(&self, segment: &Segment) -> bool {
        self.active(segment.class).is_some_and(|active| active.number == segment.number)
    }

    pub(crate) fn delete(&self, dead: &Arc<Segment>) -> Result<()> {
        assert!(!self.is_active(dead), "the active {:?} segment is being deleted", dead.class);
        self.folder.set_keyspace_listed(dead.keyspace.id(), false)?;
        self.all.write().retain(|segment| !Arc::ptr_eq(segment, dead));
        // fjall keeps a deleted keyspace's files open if they have been read, so their space would
        // not be freed. It does close the files that the tree has dropped.
        dead.keyspace.tree.drop_range::<&[u8], _>(..).map_err(fjall::Error::from)?;
        Ok(self.database.delete_keyspace(dead.keyspace.clone())?)
    }

    fn active(&self, class: RetentionClass) -> Option<Arc<Segment>> {
        self.all.read().iter().rfind(|segment| segment.class == class).cloned()
    }

    fn is_full(&self, active: &Segment) -> bool {
        let class_bytes =
            || self.of_class(active.class).iter().map(|segment| segment.bytes()).sum::<u64>();
        active.bytes() >= self.min_full_bytes
            && active.bytes() >= class_bytes() / CLASS_TO_SEGMENT_SIZE_RATIO
    }

    fn create(&self, class: RetentionClass, number: u64) -> Result<Arc<Segment>> {
        let previous = self.active(class).map(|active| active.number);
        assert!(previous < Some(number), "{class:?} segment {number} follows {previous:?}");
        let segment = Arc::new(Segment::open(&self.database, &self.folder, class, number)?);
        self.all.write().push(segment.clone());
        Ok(segment)
    }
}
