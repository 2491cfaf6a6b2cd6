//! The rules that bind each consumer group to one user.

use runnel_error::{Result, error};
use runnel_model::{Label, ROOT_USER};

use crate::{catalog::Catalog, draft::Draft, records::GroupUser, rights::Rights};

impl Catalog {
    /// The user that the group is bound to, or `user` if it is not bound yet. `None` stands for
    /// every user with SYSTEM.
    pub fn group_user(&self, group: &Label, user: &Label) -> Option<Label> {
        self.group_users.find(group).map_or_else(|| Some(user.clone()), |bound| bound.user.clone())
    }

    /// The user that the group is bound to, if there is no such user.
    pub fn missing_user_of(&self, group: &Label) -> Option<&Label> {
        let user = self.group_users.find(group)?.user.as_ref()?;
        (**user != *ROOT_USER && self.users.find(user).is_none()).then_some(user)
    }

    /// Fails unless the user may describe or drop the group. SYSTEM allows that for any group.
    pub fn check_group_admin(&self, group: &Label, rights: &Rights) -> Result<()> {
        if rights.is_system() { Ok(()) } else { self.check_group_user(group, rights) }
    }

    /// Fails unless the user may consume as the group. SYSTEM is no exception, or an administrator
    /// who polled would take another user's messages.
    pub fn check_group_user(&self, group: &Label, rights: &Rights) -> Result<()> {
        if self.group_users.find(group).is_none_or(|bound| bound.admits(rights)) {
            return Ok(());
        }
        let user = rights.user();
        Err(match self.groups.find(group) {
            Some(_) => error!(
                PermissionDenied,
                "group {group:?} is not for user {user:?}; set its ConsumerGroup's spec.user, or use another group"
            ),
            None => error!(
                PermissionDenied,
                "group {group:?} is bound to another user than {user:?}; use another group, or have its subscriptions dropped"
            ),
        })
    }
}

impl GroupUser {
    pub(crate) fn admits(&self, rights: &Rights) -> bool {
        self.user.as_ref().map_or(rights.is_system(), |user| **user == *rights.user())
    }
}

impl Draft {
    /// Binds the group to this user, unless it is bound already.
    pub fn bind_group(&mut self, group: &Label, user: &Label, rights: &Rights) {
        if self.group_users.find(group).is_none() {
            let id = self.next_id();
            let is_self_made = !rights.is_system();
            self.put(GroupUser {
                id,
                group: group.clone(),
                user: Some(user.clone()),
                is_self_made,
            });
        }
    }

    /// Binds the group to the user that its ConsumerGroup names.
    ///
    /// Fails if another user has bound the group by joining it. Any user can do that and commit the
    /// group's rows, and the declared user must not inherit that progress without knowing.
    pub(crate) fn assign_group(&mut self, group: &Label, user: Option<Label>) -> Result<()> {
        let id = match self.group_users.find(group).map(|bound| &**bound) {
            Some(GroupUser { user: held @ Some(holder), is_self_made: true, .. })
                if *held != user =>
            {
                return Err(error!(
                    NameConflict,
                    "user {holder:?} has been consuming as group {group:?}; drop its subscriptions, or declare it with that user first to keep its progress"
                ));
            }
            Some(known) => known.id,
            None => self.next_id(),
        };
        self.put(GroupUser { id, group: group.clone(), user, is_self_made: false });
        Ok(())
    }

    /// Unbinds those of `groups` that are not declared and have no subscription.
    pub(crate) fn unbind_unused(&mut self, groups: impl IntoIterator<Item = Label>) {
        for group in groups {
            if self.groups.find(&group).is_none()
                && self.kafka_subscriptions.of_group(&group).next().is_none()
                && !self.subscriptions.iter().any(|subscription| subscription.group == group)
                && let Some(id) = self.group_users.find(&group).map(|bound| bound.id)
            {
                self.remove(id);
            }
        }
    }
}
