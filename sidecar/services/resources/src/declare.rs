//! Declares and releases resources.

use runnel_catalog::{Draft, Owner, PasswordHash};
use runnel_error::{Error, Result, error};
use runnel_model::Label;
use runnel_proto::{
    Problem, Reason, ResourceStatus, UserDeclaration, declare_request::Declaration,
};

use crate::{declaration::apply, service::DeclaredResources, status::status_of};

impl DeclaredResources {
    /// Makes the catalog match a declaration, and returns the resource's status.
    ///
    /// When it returns, each new subscription and definition has its start markers, and so will get
    /// every row that is written afterwards. `instead_of` names a resource that is being deleted,
    /// whose objects `owner` may take over.
    ///
    /// # Errors
    ///
    /// Only if the cluster fails. A declaration that is refused leaves the last accepted one in
    /// force, and the status gives the reason.
    #[tracing::instrument(skip_all, fields(%owner))]
    pub async fn declare(
        &self,
        owner: &Owner,
        declaration: &Declaration,
        instead_of: Option<Owner>,
    ) -> Result<ResourceStatus> {
        let before = self.catalog.local();
        // An invalid password is the resource's fault, so its error is raised inside the change.
        let password = match declaration {
            Declaration::User(user) => self.hash_password(user).await,
            _ => Ok(None),
        };

        let draft_change = |draft: &mut Draft| {
            draft.previous_owner.clone_from(&instead_of);
            apply(draft, owner, declaration, password.clone()?)
        };
        // A transaction cannot read rows, so a rebuild is tried on a draft and checked beforehand.
        let may_drop = match declaration {
            Declaration::Pipeline(pipeline) if !pipeline.rebuild.is_empty() => {
                let catalog = self.catalog.current().await?;
                let dropped = draft_change(&mut Draft::new(&catalog, self.env.unix_nanos()));
                let dropped = dropped.unwrap_or_default();
                self.refusal_to_drop(&catalog, &dropped).await?.map_or(Ok(dropped), Err)
            }
            _ => Ok(Vec::new()),
        };
        let type_checks = match declaration {
            Declaration::Stream(_) | Declaration::Pipeline(_) => {
                self.partitions.check_type_changes(|draft| draft_change(draft).map(drop)).await?
            }
            _ => Ok(Vec::new()),
        };
        let change = |draft: &mut Draft| {
            let dropped = draft_change(draft)?;
            draft.require_type_checks(&type_checks.clone()?)?;
            if dropped.is_empty() || dropped == may_drop.clone()? {
                return Ok(());
            }
            Err(error!(Unavailable, "the pipelines changed while a rebuild was checked; try again"))
        };
        let refusal = self.try_transact(change).await?;
        if let (Some(_), Declaration::Pipeline(pipeline)) = (&refusal, declaration) {
            // It may only lack a column, which a first write or another Pipeline's rebuild will add.
            let wait = |draft: &mut Draft| {
                draft.permit_rebuild(owner, pipeline);
                draft.await_columns(owner, pipeline)
            };
            self.try_transact(wait).await?;
        }

        let catalog = self.catalog.local();
        for stream in catalog.streams.owned_by(owner) {
            self.partitions.finish_raise(stream).await?;
        }
        let readers: Vec<_> = catalog
            .subscriptions_of(owner)
            .map(|subscription| catalog.assignments(subscription))
            .collect();
        self.partitions.start_readers(readers.into_iter().flatten()).await?;
        self.partitions
            .start_definitions(&before, |definition| definition.owner.as_ref() == Some(owner))
            .await?;
        let mut status = status_of(&self.reporter.recent_view_for(Some(owner)).await?, owner);
        status.problem = refusal.map(Problem::from).or(status.problem);
        Ok(status)
    }

    /// Hashing is slow, so it is done before the transaction, which holds up this node's other ones.
    async fn hash_password(&self, user: &UserDeclaration) -> Result<Option<PasswordHash>> {
        let Some(password) = &user.password else { return Ok(None) };
        self.authorizer
            .hash_to_store(&Label::of_user(&user.name)?, password.parse()?)
            .await
            .map(Some)
    }

    /// Commits a change. Returns `Ok(Some(_))` if the catalog's rules refuse it, and `Err(_)` if the
    /// cluster fails.
    async fn try_transact(
        &self,
        change: impl Fn(&mut Draft) -> Result<()>,
    ) -> Result<Option<Error>> {
        use Reason::{InUse, IncompatibleChange, Invalid, NameConflict, WaitingForNodes};
        match self.catalog.transact(change).await {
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

    /// Gives up what `owner` has declared. With `delete`, its data is deleted too.
    ///
    /// # Errors
    ///
    /// `InUse` if a topic still has subscribers, or if a stream or an output that is to be deleted is
    /// still read. A pipeline's other outputs are deleted even then.
    #[tracing::instrument(skip_all, fields(%owner))]
    pub async fn release(&self, owner: &Owner, delete: bool) -> Result<()> {
        let activities = self.consumer_groups.activities(Some(owner)).await?;
        let release = |draft: &mut Draft| {
            if let Some(topic) = draft.topic_owned_by(owner) {
                draft.check_unsubscribed(topic, activities.groups_consuming(draft, topic))?;
            }
            draft.release(owner, delete)
        };
        self.catalog.transact(release).await?.map_or(Ok(()), Err)
    }
}
