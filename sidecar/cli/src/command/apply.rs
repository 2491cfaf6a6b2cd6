//! `runnel apply` and `runnel delete`.

use std::{
    fs, io, mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::Args;
use itertools::Itertools;
use runnel_client::{Client, Password, Reason};
use runnel_crds::{Attached, Declared, DeletionPolicy, Document, Secrets, read_manifest};
use runnel_proto::{Owner, UserDeclaration, declare_request::Declaration};
use serde_json::json;

use super::connection::Connection;
use crate::output::{self, note};

#[derive(Args)]
pub(crate) struct Manifests {
    /// A YAML or JSON file, a folder of them, or - for standard input. spec.cluster is ignored
    #[arg(short = 'f', long = "filename", value_name = "FILE|DIR|-", required = true)]
    paths: Vec<PathBuf>,
}

impl Manifests {
    /// Applies every resource. One that is refused does not keep the others from being applied.
    pub(crate) async fn apply(self, connection: &Connection) -> Result<()> {
        let (mut resources, secrets) = self.read()?;
        for resource in &mut resources {
            secrets.supply_password(resource)?;
        }
        let client = connection.open().await?;
        // Declare everything twice and report only the second round, because a pipeline may read
        // the output of a later one.
        for resource in &resources {
            let status = client.declare(&resource.owner, &resource.declaration).await?;
            if status.problem.is_some_and(|problem| problem.reason() == Reason::WaitingForSecret) {
                generate_password(&client, resource).await?;
            }
        }
        let mut refused = 0;
        for Declared { owner, declaration, .. } in &resources {
            let Some(problem) = client.declare(owner, declaration).await?.problem else {
                note(format_args!("{owner} is ready"));
                continue;
            };
            if matches!(
                problem.reason(),
                Reason::WaitingForStream | Reason::WaitingForTopic | Reason::WaitingForUser
            ) {
                note(format_args!("{owner} is {}", problem.message));
            } else {
                note(format_args!("{owner} is refused: {}", problem.message));
                refused += 1;
            }
        }
        ensure!(refused == 0, "{refused} of {} resources were refused", resources.len());
        Ok(())
    }

    pub(crate) async fn delete(self, connection: &Connection) -> Result<()> {
        let (mut remaining, _) = self.read()?;
        remaining.reverse();
        let client = connection.open().await?;
        // Pipelines may read each other, so a refused deletion can succeed after others. Repeat
        // until a round changes nothing.
        let mut last_refusals = Vec::new();
        while !remaining.is_empty() {
            let mut refusals = Vec::new();
            for resource in mem::take(&mut remaining) {
                let owner = &resource.owner;
                match client
                    .release(owner, resource.deletion_policy == DeletionPolicy::Delete)
                    .await
                {
                    Ok(()) => note(format_args!("{owner} is deleted")),
                    Err(error) if error.reason() == Reason::InUse => {
                        refusals.push(format!("cannot delete {owner}: {error}"));
                        remaining.push(resource);
                    }
                    Err(error) => {
                        return Err(error).with_context(|| format!("cannot delete {owner}"));
                    }
                }
            }
            ensure!(refusals != last_refusals || refusals.is_empty(), "{}", refusals.join("\n"));
            last_refusals = refusals;
        }
        Ok(())
    }

    /// Reads the manifests, and sorts each resource after the kinds that it can depend on.
    fn read(&self) -> Result<(Vec<Declared>, Secrets)> {
        let mut resources = Vec::new();
        let mut secrets = Secrets::default();
        for file in self.paths.iter().map(|path| files(path)).flatten_ok() {
            let file = file?;
            let text = if file == Path::new("-") {
                io::read_to_string(io::stdin())
            } else {
                fs::read_to_string(&file)
            };
            let documents =
                text.map_err(anyhow::Error::from).and_then(|text| Ok(read_manifest(&text)?));
            for document in documents.with_context(|| format!("cannot read {file:?}"))? {
                match document {
                    Document::Resource(resource) => resources.push(*resource),
                    Document::Secret(secret) => secrets.add(*secret),
                    Document::Sink(sink) => skip_connector(sink.owner()),
                    Document::Source(source) => skip_connector(source.owner()),
                    Document::ForKubernetes(object) => {
                        note(format_args!("{object} is skipped: it is for Kubernetes"))
                    }
                }
            }
        }
        ensure!(
            !resources.is_empty(),
            "there is no Stream, Pipeline, Topic, ConsumerGroup or User in the input"
        );
        resources.sort_by_key(|resource| match resource.declaration {
            Declaration::Stream(_) | Declaration::User(_) => 0,
            Declaration::Pipeline(_) => 1,
            Declaration::Topic(_) => 2,
            Declaration::Group(_) => 3,
        });
        Ok((resources, secrets))
    }
}

fn skip_connector(owner: Owner) {
    note(format_args!("{owner} is skipped: run it with runnel-connect -f"));
}

/// Gives a user a random password and prints it. It cannot be shown again, since the node keeps
/// only its hash.
async fn generate_password(client: &Client, resource: &Declared) -> Result<()> {
    let Declaration::User(user) = &resource.declaration else { return Ok(()) };
    let password = Password::generate().expose().to_owned();
    output::stdout::print_line(json!({ "username": user.name, "password": password }))?;
    let user = UserDeclaration { password: Some(password), ..user.clone() };
    Ok(client.declare(&resource.owner, &Declaration::User(user)).await.map(drop)?)
}

fn files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_manifest = |file: &PathBuf| {
        file.extension().is_some_and(|extension| {
            extension == "yaml" || extension == "yml" || extension == "json"
        })
    };
    let entries = fs::read_dir(path)
        .and_then(|entries| entries.map_ok(|entry| entry.path()).collect::<io::Result<Vec<_>>>());
    Ok(entries
        .with_context(|| format!("cannot read {path:?}"))?
        .into_iter()
        .filter(is_manifest)
        .sorted()
        .collect())
}
