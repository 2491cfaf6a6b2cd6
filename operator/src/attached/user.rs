//! The User controller. It maintains the user's Secret, and then declares the user like any
//! attached resource.

use std::sync::Arc;

use kube::{ResourceExt, runtime::controller::Action};
use runnel_crds::{DeletionPolicy, PasswordSecret, User, UserFigures};
use runnel_model::{Password, credentials};

use super::{
    admission::{admit, cluster_of},
    controller::run_with,
    declare::declare,
    release::finalize,
};
use crate::{
    context::Context,
    controller,
    error::{Error, Failure},
    names::ClusterName,
    resource::is_being_deleted,
    scope::Scope,
    secrets::{managed::ManagedSecret, reader::SecretReader, watch::watch_secrets},
    status::problem::Reason,
};

pub(super) async fn run(scope: &Scope, context: &Arc<Context>) {
    let client = &context.client;
    let controller = watch_secrets(controller::new(client, scope), scope.api(client), secret_names);
    run_with(controller, scope, context, reconcile).await;
}

fn secret_names(user: &User) -> Vec<String> {
    let supplied = user.spec.password_secret.iter().map(|secret| secret.name.clone());
    supplied.chain([credentials_name(user), cluster_of(user).root_secret()]).collect()
}

fn credentials_name(user: &User) -> String {
    format!("{}-credentials", user.name_any())
}

async fn reconcile(user: User, context: Arc<Context>) -> Result<Action, Error> {
    if is_being_deleted(&user) {
        // A User has no successors, because one would inherit this password. Another User with the
        // same login name creates the user afresh instead.
        return finalize(&user, Vec::new, &context).await;
    }
    let cluster = match admit(&user, &context) {
        Ok(cluster) => cluster,
        Err(problem) => return context.status.write_problem(&user, problem).await,
    };
    // The grants are declared even if a Secret has a problem, so that a revocation is never
    // delayed.
    let (password, secret_problem) = match ensure_credentials(&user, &cluster, &context).await {
        Ok(password) => (Some(password.expose().to_owned()), None),
        Err(Failure::Refused(problem)) => (None, Some(problem)),
        Err(Failure::Error(error)) => return Err(error),
    };
    let figures = match password {
        Some(_) => Some(UserFigures { secret_name: credentials_name(&user) }),
        None => user.status.as_ref().and_then(|status| status.figures.clone()),
    };
    let problem = match declare(&user, user.declaration_with(password), &context).await {
        Ok(status) => status
            .problem
            .filter(|problem| Reason::from(problem.reason()) != Reason::WaitingForSecret)
            .map(Into::into),
        Err(Failure::Refused(problem)) => Some(problem),
        Err(Failure::Error(error)) => return Err(error),
    };
    context.status.write(&user, problem.or(secret_problem), figures).await
}

/// Writes the credentials Secret, and returns the password. This must happen before the user is
/// declared, so that a generated password cannot take effect and then be lost in a crash.
async fn ensure_credentials(
    user: &User,
    cluster: &ClusterName,
    context: &Context,
) -> Result<Password, Failure> {
    let client = &context.client;
    let credentials = ManagedSecret::fetch(client, cluster, &credentials_name(user), user).await?;
    let password = match &user.spec.password_secret {
        Some(PasswordSecret { name, key }) => {
            SecretReader::fetch(client, &cluster.namespace, name).await?.password(key)
        }
        None => credentials.password(),
    };

    let root = SecretReader::fetch(client, &cluster.namespace, &cluster.root_secret()).await?;
    let ca = root.certificates(credentials::CA).map_err(Failure::Refused)?;
    credentials
        .write_credentials(
            cluster,
            &user.login_name(),
            password.as_ref().ok(),
            &ca,
            DeletionPolicy::Delete,
        )
        .await?;
    password.map_err(Failure::Refused)
}
