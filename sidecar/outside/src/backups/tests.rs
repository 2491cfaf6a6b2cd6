use std::num::NonZeroUsize;

use object_store::memory::InMemory;

use super::*;

const ONE: NonZeroUsize = NonZeroUsize::MIN;

fn file(parts: &[&str]) -> Vec<u8> {
    let framed =
        (0..).zip(parts).flat_map(|(checksum, part)| framing::frame(part.as_bytes(), checksum));
    b"a title\n".iter().copied().chain(framed).collect()
}

async fn add(backups: &Backups, cluster: &str, parts: &[&str]) -> Added {
    // A name has the time in milliseconds.
    tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    backups.add(cluster, &file(parts)[..]).await.unwrap()
}

async fn read(backups: &Backups, name: &str) -> Result<Vec<u8>> {
    backups.read(name).await?.map_ok(Vec::from).try_concat().await
}

#[tokio::test]
async fn a_part_is_stored_once_and_stays_while_any_backup_has_it() {
    let backups = Backups::open(Arc::new(InMemory::new()), None).await.unwrap();
    let other = add(&backups, "other", &["of another"]).await;
    add(&backups, "plant", &["expired", "kept"]).await;
    let second = add(&backups, "plant", &["new", "kept"]).await;
    assert_eq!((second.bytes, second.new_bytes), (7, 3));

    backups.prune("plant", ONE).await.unwrap();
    assert_eq!(backups.names().await.unwrap(), [&*other.name, &second.name]);
    assert_eq!(backups.names_in(PARTS).await.unwrap().len(), 3);
    assert_eq!(read(&backups, &second.name).await.unwrap(), file(&["new", "kept"]));
}

#[tokio::test]
async fn nothing_is_removed_while_a_backup_is_being_added() {
    let backups = Backups::open(Arc::new(InMemory::new()), None).await.unwrap();
    backups.put(PARTS, "not listed yet", Vec::new()).await.unwrap();
    locks::holding(&*backups.store, Purpose::Add, backups.prune("plant", ONE)).await.unwrap();
    assert_eq!(backups.names_in(PARTS).await.unwrap().len(), 1);
    let bytes = file(&["part"]);
    assert!(
        locks::holding(&*backups.store, Purpose::Prune, backups.add("plant", &bytes[..]))
            .await
            .is_err()
    );
}

#[tokio::test]
async fn a_backup_that_is_cut_short_is_not_listed() {
    let backups = Backups::open(Arc::new(InMemory::new()), None).await.unwrap();
    assert!(backups.add("plant", &file(&["a long part"])[..15]).await.is_err());
    assert!(backups.names().await.unwrap().is_empty());
}

#[tokio::test]
async fn encrypted_backups_need_their_passphrase_and_show_damage() {
    let store = Arc::new(InMemory::new());
    let backups = Backups::open(store.clone(), Some("open sesame")).await.unwrap();
    let added = add(&backups, "plant", &["secret rows"]).await;
    let path = Path::from_iter([PARTS, &backups.cipher.digest(b"secret rows")]);
    let mut stored = store.get(&path).await.unwrap().bytes().await.unwrap().to_vec();
    assert!(!stored.windows(6).any(|window| window == b"secret"));

    for (passphrase, cause) in [(None, "are encrypted"), (Some("wrong"), "another passphrase")] {
        assert!(
            Backups::open(store.clone(), passphrase)
                .await
                .err()
                .unwrap()
                .to_string()
                .contains(cause)
        );
    }
    let again = Backups::open(store.clone(), Some("open sesame")).await.unwrap();
    assert_eq!(read(&again, &added.name).await.unwrap(), file(&["secret rows"]));
    stored[0] ^= 1;
    store.put(&path, stored.into()).await.unwrap();
    assert!(read(&again, &added.name).await.unwrap_err().to_string().contains("is damaged"));
}
