//! The rules for users.

use runnel_model::{Grant, Label, ROOT_USER, limits};

use super::{Draft, Owner, User, draft::check_not_renamed};
use crate::{
    access::PasswordHash,
    error::{Result, error},
};

impl Draft {
    /// Without `password`, the user keeps the one that it has.
    pub(crate) fn declare_user(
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
            old.as_ref().map(|it| &it.owner),
            Some(owner),
        )?;
        let id = old.as_ref().map_or_else(|| self.next_id(), |old| old.id);
        let password = password.or_else(|| old?.password.clone());
        self.put(User {
            id,
            name: name.clone(),
            owner: owner.clone(),
            password,
            is_system,
            sees_all_metrics,
            grants,
        });
        Ok(())
    }

    /// Its groups stay bound to its name.
    pub(super) fn release_user(&mut self, owner: &Owner) {
        let owned = self.users.owned_by(owner).next().map(|user| user.id);
        owned.into_iter().for_each(|id| self.remove(id));
    }
}
