//! Holds the model and fjall to the same contract, by giving both the same random steps.

use std::{collections::BTreeMap, path::Path};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::SmallRng, seq::IndexedRandom};
use runnel_model::{Id, PartitionId};
use runnel_storage::{
    Changes, Durability, Folder, Liveness, Namespace, Options, PayloadKey, RecordSnapshot,
    RetentionClass, Space, Store,
};

use crate::disk::Volume;

const ENTRIES: u64 = 12;
const CLASSES: [RetentionClass; 3] =
    [RetentionClass::Lasting, RetentionClass::Expiring, RetentionClass::Transient];

type Records = Vec<(Bytes, Bytes)>;

fn open(folder: &Path, volume: Option<&Volume>) -> Store {
    let engine = volume.map(Volume::engine);
    let options = Options {
        engine,
        memtable_bytes: 20_000,
        segment_bytes: 4_000,
        ballast_bytes: 1,
        ..Options::default()
    };
    Store::open(Folder::open(folder).unwrap(), options).unwrap()
}

fn payload_key(entry: u64) -> PayloadKey {
    PayloadKey {
        class: CLASSES[entry as usize % 3],
        entry,
        slot: 0,
        partition: PartitionId::new(Id(1), 0),
    }
}

fn key(random: &mut SmallRng) -> Vec<u8> {
    (0..random.random_range(0..3)).map(|_| *[0, 1, 255].choose(random).unwrap()).collect()
}

/// Takes the steps of `seed`, and returns all that it has read.
async fn observe(seed: u64, folder: &Path, volume: Option<&Volume>) -> Vec<Records> {
    let mut random = SmallRng::seed_from_u64(seed);
    let mut store = open(folder, volume);
    let mut seen = Vec::new();
    let mut snapshot: Option<RecordSnapshot> = None;
    // The engines may keep dead payloads for different times, so only those in here are read.
    let mut live = BTreeMap::new();
    for step in 0..400_u32 {
        let namespace = Namespace(random.random_range(0..2));
        let space = *Space::ALL.choose(&mut random).unwrap();
        let records = store.records(namespace, space);
        match random.random_range(0..100) {
            0..45 => {
                let mut changes = Changes::new(namespace, space);
                for _ in 0..random.random_range(0..4) {
                    changes.put(key(&mut random), step.to_be_bytes().to_vec().into());
                    changes.remove(key(&mut random));
                }
                let entry = random.random_range(0..ENTRIES);
                let rows = Bytes::from(step.to_be_bytes().repeat(300));
                changes.put_payload(payload_key(entry), rows.clone());
                live.insert((namespace, entry), rows);
                let durability =
                    *[Durability::Visible, Durability::Synced].choose(&mut random).unwrap();
                let commits = store.synced_commits();
                store.write(changes, durability).await.unwrap();
                assert!(durability == Durability::Visible || store.synced_commits() > commits);
            }
            45..55 => seen.push(Vec::from_iter(
                records.get(&key(&mut random)).unwrap().map(|value| (Bytes::new(), value)),
            )),
            55..65 => seen.push(
                records.scan(&key(&mut random), key(&mut random)..).map(Result::unwrap).collect(),
            ),
            65..75 => seen
                .push(records.scan(&[], ..=key(&mut random)).rev().map(Result::unwrap).collect()),
            75..80 => {
                let earlier = snapshot.replace(store.snapshot(&records, Box::new(|_| false)));
                seen.push(earlier.into_iter().flatten().map(Result::unwrap).collect());
            }
            80..83 => store.clear(namespace, space).await.unwrap(),
            83..86 => seen.push(
                store
                    .namespaces()
                    .unwrap()
                    .iter()
                    .map(|found| (vec![found.0 as u8].into(), Bytes::new()))
                    .collect(),
            ),
            86..97 => {
                live.retain(|_, _| random.random_ratio(2, 3));
                let liveness = |namespace, key: &PayloadKey| match live
                    .contains_key(&(namespace, key.entry))
                {
                    true if key.entry == 0 => Liveness::Pinned,
                    true => Liveness::Live,
                    false => Liveness::Dead,
                };
                while store.reclaim(liveness).unwrap() > 0 {}
            }
            _ => {
                let commits = store.synced_commits();
                snapshot = None;
                drop((records, store));
                store = open(folder, volume);
                assert!(store.synced_commits() >= commits);
            }
        }
        for ((namespace, entry), rows) in &live {
            assert_eq!(
                store.payload(*namespace, &payload_key(*entry)).unwrap(),
                rows,
                "step {step} of seed {seed}"
            );
        }
    }
    seen
}

#[tokio::test]
async fn the_model_and_fjall_give_the_same_answers() {
    for seed in 0..12 {
        let folder = tempfile::tempdir().unwrap();
        let volume = Volume::new(folder.path().join("model"), seed);
        let of_model = observe(seed, volume.path(), Some(&volume)).await;
        assert!(of_model.iter().any(|records| records.len() > 3));
        assert_eq!(
            of_model,
            observe(seed, &folder.path().join("fjall"), None).await,
            "seed {seed}"
        );
    }
}
