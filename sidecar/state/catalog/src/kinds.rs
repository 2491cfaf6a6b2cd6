//! The one list of the kinds of record that the catalog stores.

use runnel_model::{Id, Label, StreamName};
use serde::{Deserialize, Serialize};

use crate::{
    index::{Index, Indexed},
    records::{
        Definition, Group, GroupMembers, GroupUser, KafkaSubscription, Owner, Reset, Stream,
        Subscription, Topic, User,
    },
};

/// A kind of record, with its place in [`Indexes`] and in [`Record`].
pub(crate) trait Stored: Indexed + PartialEq + Sized {
    fn index(indexes: &Indexes) -> &Index<Self>;
    fn into_record(self) -> Record;
}

/// Each entry names a field of [`Indexes`], the record's type, its unique key and, if a resource
/// can own it, its owner. The type's name is stored with each record, so renaming one needs a
/// migration.
macro_rules! record_kinds {
    ($(
        $(#[$doc:meta])*
        $visibility:vis $field:ident: $kind:ident {
            key: $key_type:ty = $key:expr,
            $(owner: $owner:expr,)?
        }
    )*) => {
        /// A record of any kind, as it is stored and replicated.
        #[derive(Debug, Clone, Serialize, Deserialize)]
        #[expect(clippy::large_enum_variant, reason = "a record is in this form only while it is applied")]
        pub(crate) enum Record {
            $($kind($kind),)*
        }

        /// All records, by kind. Cheap to clone.
        #[derive(Clone, Default)]
        pub struct Indexes {
            $($(#[$doc])* $visibility $field: Index<$kind>,)*
        }

        impl Indexes {
            /// The resources that own any record. One that owns several of a kind appears once for
            /// each, consecutively.
            pub fn owners(&self) -> impl Iterator<Item = &Owner> {
                std::iter::empty()$(.chain(self.$field.owners()))*
            }

            pub(crate) fn put(&mut self, record: Record) {
                match record {
                    $(Record::$kind(record) => self.$field.put(record),)*
                }
            }

            /// Ids are unique across kinds, so at most one index has the record.
            pub(crate) fn remove(&mut self, id: Id) {
                $(self.$field.remove(id);)*
            }
        }

        $(
            impl Indexed for $kind {
                type Key = $key_type;

                fn id(&self) -> Id {
                    self.id
                }

                fn key(&self) -> Option<$key_type> {
                    let key: fn(&Self) -> Option<$key_type> = $key;
                    key(self)
                }

                $(fn owner(&self) -> Option<&Owner> {
                    let owner: fn(&Self) -> Option<&Owner> = $owner;
                    owner(self)
                })?
            }

            impl Stored for $kind {
                fn index(indexes: &Indexes) -> &Index<Self> {
                    &indexes.$field
                }

                fn into_record(self) -> Record {
                    Record::$kind(self)
                }
            }
        )*
    };
}

record_kinds! {
    /// A definition's internal streams have no key, and are found by id alone.
    pub streams: Stream {
        key: StreamName = |stream| (!stream.layout.kind.is_hidden()).then(|| stream.name.clone()),
        owner: |stream| stream.owner.as_ref(),
    }
    pub definitions: Definition {
        key: StreamName = |definition| Some(definition.name.clone()),
        owner: |definition| definition.owner.as_ref(),
    }
    /// This includes retired topics, so other crates go through `Catalog::topic`.
    pub(crate) topics: Topic {
        key: Label = |topic| Some(topic.name.clone()),
        owner: |topic| topic.owner.as_ref(),
    }
    pub groups: Group {
        key: Label = |group| Some(group.name.clone()),
        owner: |group| Some(&group.owner),
    }
    /// By topic and group. The group is an `Option` so that `None` can start a topic's range.
    pub subscriptions: Subscription {
        key: (Id, Option<Label>) = |record| Some((record.topic, Some(record.group.clone()))),
    }
    pub kafka_subscriptions: KafkaSubscription {
        key: (Label, Id) = |record| Some((record.group.clone(), record.stream)),
    }
    pub(crate) resets: Reset {
        key: (Label, Label) = |reset| Some((reset.group.clone(), reset.name.clone())),
    }
    pub group_members: GroupMembers {
        key: Label = |members| Some(members.group.clone()),
    }
    pub(crate) group_users: GroupUser {
        key: Label = |binding| Some(binding.group.clone()),
    }
    pub users: User {
        key: Label = |user| Some(user.name.clone()),
        owner: |user| Some(&user.owner),
    }
}
