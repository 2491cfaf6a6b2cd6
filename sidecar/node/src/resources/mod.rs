//! Declared resources: making the catalog match them, and reporting on them.

mod declaration;
mod status;

use declaration::declare;
pub(crate) use declaration::labels;
use runnel_model::Label;
use runnel_proto::{
    InputSettings, Problem, Reason, ResourceStatus, StreamDeclaration, UserDeclaration,
    declare_request::Declaration,
};

use crate::{
    Error, Node,
    access::PasswordHash,
    catalog::{Draft, Owner},
    error::Result,
};

/// The first stored format that has `spec.input`.
const INPUT_FORMAT: u32 = 2;

impl Node {
    /// Returns once the start of every new subscription and definition is fixed.
    pub(crate) async fn declare(
        &self,
        owner: &Owner,
        declaration: &Declaration,
        instead_of: Option<Owner>,
    ) -> Result<ResourceStatus> {
        let before = self.catalog.state();
        let password = match declaration {
            Declaration::User(user) => self.password_of(user).await,
            _ => Ok(None),
        };
        let storable = match declaration {
            Declaration::Stream(stream) => self.check_storable(owner, stream).await,
            _ => Ok(()),
        };
        let change = |draft: &mut Draft| {
            storable.clone()?;
            draft.yielding.clone_from(&instead_of);
            declare(draft, owner, declaration, password.clone()?)
        };
        let refusal = self.refusal_of(change).await?;
        if let (Some(_), Declaration::Pipeline(pipeline)) = (&refusal, declaration) {
            self.refusal_of(|draft| draft.await_columns(owner, pipeline)).await?;
        }
        let catalog = self.catalog.state();
        self.start_readers(&catalog.feeds_of_all(catalog.subscriptions_of(owner))).await?;
        self.start_definitions(&before, |definition| definition.owner.as_ref() == Some(owner))
            .await?;
        let mut status = self.recent_view_for(Some(owner)).await?.status(owner);
        status.problem = refusal.map(Problem::from).or(status.problem);
        Ok(status)
    }

    /// Holds a stream's first input settings back during a rolling upgrade.
    async fn check_storable(&self, owner: &Owner, stream: &StreamDeclaration) -> Result<()> {
        let wants_input =
            stream.input.as_ref().is_some_and(|input| *input != InputSettings::default());
        let has_input =
            self.catalog.state().streams.owned_by(owner).any(|stored| !stored.input.is_empty());
        if wants_input && !has_input {
            self.check_all_read_format(INPUT_FORMAT, "spec.input").await?;
        }
        Ok(())
    }

    /// Hashing is too slow to be done in a draft.
    async fn password_of(&self, user: &UserDeclaration) -> Result<Option<PasswordHash>> {
        let Some(password) = &user.password else { return Ok(None) };
        let (name, catalog) = (Label::of_user(&user.name)?, self.current_catalog().await?);
        let current = catalog.users.find(&name).and_then(|user| user.password.as_ref());
        self.settings.security.passwords.hash(&name, password.parse()?, current).await.map(Some)
    }

    /// Makes a change, and tells a fault in the resource from a failure of the node.
    async fn refusal_of(&self, change: impl Fn(&mut Draft) -> Result<()>) -> Result<Option<Error>> {
        use Reason::{InUse, IncompatibleChange, Invalid, NameConflict, WaitingForNodes};
        match self.transact(change).await {
            Err(error)
                if matches!(
                    error.reason,
                    Invalid | NameConflict | IncompatibleChange | InUse | WaitingForNodes
                ) =>
            {
                Ok(Some(error))
            }
            outcome => outcome.map(|()| None),
        }
    }

    pub(crate) async fn release(&self, owner: &Owner, delete: bool) -> Result<()> {
        let activities = self.activities(Some(owner)).await?;
        let release = |draft: &mut Draft| {
            if let Some(topic) = draft.topic_owned_by(owner) {
                draft.check_unsubscribed(topic, activities.groups_consuming(draft, topic))?;
            }
            draft.release(owner, delete)
        };
        self.transact(release).await?.map_or(Ok(()), Err)
    }
}
