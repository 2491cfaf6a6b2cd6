//! The rules for users.

use runnel_error::{Result, error};
use runnel_model::{Grant, Label, ROOT_USER, limits};

use crate::{
    draft::{Draft, check_not_renamed},
    password::PasswordHash,
    records::{Owner, Quota, User},
};

impl Draft {
    /// Creates or edits the user of a User resource. Without `password`, the user keeps the one
    /// that it has.
    pub fn declare_user(
        &mut self,
        owner: &Owner,
        name: &Label,
        password: Option<PasswordHash>,
        (is_system, sees_all_metrics): (bool, bool),
        grants: Vec<Grant>,
    ) -> Result<()> {
        if **name == *ROOT_USER {
            return Err(error!(NameConflict, "user {name:?} is built in; choose another name"));
        }
        if grants.len() > limits::GRANTS {
            return Err(error!(Invalid, "a user may have up to {} grants", limits::GRANTS));
        }
        check_not_renamed(&self.users, owner, name)?;
        let old = self.users.find(name).cloned();
        self.check_owner(
            format_args!("user {name:?}"),
            old.as_ref().map(|old| &old.owner),
            Some(owner),
        )?;
        let id = old.as_ref().map_or_else(|| self.next_id(), |old| old.id);
        let quota = old.as_ref().map(|old| old.quota).unwrap_or_default();
        let password = password.or_else(|| old?.password.clone());
        self.put(User {
            id,
            name: name.clone(),
            owner: owner.clone(),
            password,
            is_system,
            sees_all_metrics,
            grants,
            quota,
        });
        Ok(())
    }

    /// Sets the quota of a user that exists.
    pub fn set_quota(&mut self, name: &Label, quota: Quota) {
        if let Some(user) = self.users.find(name) {
            self.put(User { quota, ..User::clone(user) });
        }
    }

    /// Removes the resource's user. Its groups stay bound to its name.
    pub(crate) fn release_user(&mut self, owner: &Owner) {
        let owned = self.users.owned_by(owner).next().map(|user| user.id);
        owned.into_iter().for_each(|id| self.remove(id));
    }
}
