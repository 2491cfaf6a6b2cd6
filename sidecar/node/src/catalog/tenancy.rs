//! The rules that keep a group to one user.

use runnel_model::Label;

use super::{Catalog, Draft, Tenancy};
use crate::{
    access::Rights,
    error::{Result, error},
};

impl Catalog {
    /// Whose the group is, or would be if `user` took it. None is every user with SYSTEM.
    pub(crate) fn tenant(&self, group: &Label, user: &Label) -> Option<Label> {
        self.tenancies
            .find(group)
            .map_or_else(|| Some(user.clone()), |tenancy| tenancy.user.clone())
    }

    /// For looking at a group or dropping it, which an administrator may do to any.
    pub(crate) fn check_overseer(&self, group: &Label, rights: &Rights) -> Result<()> {
        if rights.is_system() { Ok(()) } else { self.check_tenant(group, rights) }
    }

    /// SYSTEM makes no exception, or an administrator's look would take another's messages.
    pub(crate) fn check_tenant(&self, group: &Label, rights: &Rights) -> Result<()> {
        if self.tenancies.find(group).is_none_or(|tenancy| tenancy.admits(rights)) {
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

impl Tenancy {
    pub(super) fn admits(&self, rights: &Rights) -> bool {
        self.user.as_ref().map_or(rights.is_system(), |user| **user == *rights.user())
    }
}

impl Draft {
    /// Binds the group to this user if it is nobody's yet.
    pub(crate) fn occupy_group(&mut self, group: &Label, user: &Label, rights: &Rights) {
        if self.tenancies.find(group).is_none() {
            let (id, is_self_made) = (self.next_id(), !rights.is_system());
            self.put(Tenancy { id, group: group.clone(), user: Some(user.clone()), is_self_made });
        }
    }

    /// Any user can take a group's name and use up its rows, which its next user must not inherit unawares.
    pub(super) fn assign_group(&mut self, group: &Label, user: Option<Label>) -> Result<()> {
        let id = match self.tenancies.find(group).map(|it| &**it) {
            Some(Tenancy { user: held @ Some(holder), is_self_made: true, .. })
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
        self.put(Tenancy { id, group: group.clone(), user, is_self_made: false });
        Ok(())
    }

    pub(super) fn unbind_unused(&mut self, groups: impl IntoIterator<Item = Label>) {
        for group in groups {
            if self.groups.find(&group).is_none()
                && self.kafka_subscriptions.of_group(&group).next().is_none()
                && !self.subscriptions.iter().any(|subscription| subscription.group == group)
                && let Some(id) = self.tenancies.find(&group).map(|tenancy| tenancy.id)
            {
                self.remove(id);
            }
        }
    }
}
