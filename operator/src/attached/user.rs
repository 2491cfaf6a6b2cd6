//! The User controller: keep its Secret, and then declare it like any attached resource.

use std::sync::Arc;

use kube::{ResourceExt, runtime::controller::Action};
use runnel_crds::{PasswordSecret, User, UserFigures};
use runnel_model::{Password, credentials};

use super::{admit, cluster_of, declare, finalize, report, run_with};
use crate::{
    controller::{self, Context, Error, Failure, is_going},
    names::ClusterName,
    scope::Scope,
    secrets::{self, Fate, Found, Kept},
    status::Reason,
};

pub(crate) async fn run(scope: &Scope, context: &Arc<Context>) {
    let client = &context.client;
    let controller =
        secrets::follow(controller::new(client, scope), scope.api(client), secret_names);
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
    if is_going(&user) {
        // An heir would get this one's password. It makes the user anew instead.
        return finalize(&user, Vec::new, &context).await;
    }
    let cluster = match admit(&user, &context) {
        Ok(cluster) => cluster,
        Err(problem) => return report(&user, &context, problem).await,
    };
    // Trouble with a Secret must not hold up a revocation, so the grants are declared regardless.
    let (password, trouble) = match keep_credentials(&user, &cluster, &context).await {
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
            .filter(|it| Reason::from(it.reason()) != Reason::WaitingForSecret)
            .map(Into::into),
        Err(Failure::Refused(problem)) => Some(problem),
        Err(Failure::Error(error)) => return Err(error),
    };
    context.status.write(&user, problem.or(trouble), figures).await
}

/// The Secret is written before the node is told, so that a password is never in force and lost.
async fn keep_credentials(
    user: &User,
    cluster: &ClusterName,
    context: &Context,
) -> Result<Password, Failure> {
    let client = &context.client;
    let credentials = Kept::read(client, cluster, &credentials_name(user), user).await?;
    let password = match &user.spec.password_secret {
        Some(PasswordSecret { name, key }) => {
            Found::read(client, &cluster.namespace, name).await?.password(key)
        }
        None => credentials.password(),
    };

    let root = Found::read(client, &cluster.namespace, &cluster.root_secret()).await?;
    let ca = root.certificates(credentials::CA).map_err(Failure::Refused)?;
    credentials
        .write_credentials(
            cluster,
            &user.login_name(),
            password.as_ref().ok(),
            &ca,
            Fate::GoesWithOwner,
        )
        .await?;
    password.map_err(Failure::Refused)
}
