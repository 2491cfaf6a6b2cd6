//! Support for nodes that have TLS and passwords.

use std::{
    fs,
    future::poll_fn,
    ops::{Deref, DerefMut},
    path::PathBuf,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::{Buf, BufMut};
use futures::stream;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use runnel_client::{Client, ConnectOptions, Consumer, ConsumerOptions};
use runnel_proto::peers::CERTIFICATE_NAME;
use tempfile::TempDir;
use tonic::{
    Request, Status,
    body::Body,
    client::Grpc,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    codegen::{Service, http},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity},
};

use crate::support::*;

/// A certificate authority.
pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn key(&self) -> String {
        self.0.key().serialize_pem()
    }

    /// Returns a certificate for `names`, and its key, both in PEM.
    pub(crate) fn issue(&self, names: &[&str]) -> (String, String) {
        let params =
            CertificateParams::new(names.iter().map(ToString::to_string).collect::<Vec<_>>());
        let key = KeyPair::generate().unwrap();
        (params.unwrap().signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }

    /// Shows a certificate for `name`, and trusts `trusted` for the peer port.
    pub(crate) fn peer_tls(&self, name: &str, trusted: &Self) -> ClientTlsConfig {
        let (chain, key) = self.issue(&[name]);
        trusted.tls().domain_name(CERTIFICATE_NAME).identity(Identity::from_pem(chain, key))
    }

    pub(crate) fn tls(&self) -> ClientTlsConfig {
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(self.pem()))
    }
}

/// A node's files, which are also root's credentials.
pub(crate) struct Files(TempDir);

impl Files {
    pub(crate) fn new(authority: &Authority) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        files.certify("tls", authority, &["127.0.0.1"]);
        files.certify("peer", authority, &[CERTIFICATE_NAME]);
        files.save("ca.crt", &authority.pem());
        files.save("address", "");
        files.save("username", "root");
        files.save("password", &password_of("root"));
        files
    }

    pub(crate) fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    pub(crate) fn save(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    pub(crate) fn certify(&self, stem: &str, authority: &Authority, names: &[&str]) {
        let (chain, key) = authority.issue(names);
        self.save(&format!("{stem}.crt"), &chain);
        self.save(&format!("{stem}.key"), &key);
    }

    pub(crate) fn flags(&self) -> Vec<String> {
        self.as_flags([
            ("--tls-cert", "tls.crt"),
            ("--tls-key", "tls.key"),
            ("--root-password-file", "password"),
        ])
    }

    pub(crate) fn peer_flags(&self) -> Vec<String> {
        self.as_flags([
            ("--peer-cert", "peer.crt"),
            ("--peer-key", "peer.key"),
            ("--peer-ca", "ca.crt"),
        ])
    }

    fn as_flags(&self, pairs: [(&str, &str); 3]) -> Vec<String> {
        pairs.into_iter().flat_map(|(flag, file)| [flag.into(), self.path(file)]).collect()
    }
}

/// A node with TLS and passwords. Its own commands and clients log in as root.
pub(crate) struct Secured {
    node: TestNode,
    pub(crate) files: Files,
}

impl Deref for Secured {
    type Target = TestNode;

    fn deref(&self) -> &TestNode {
        &self.node
    }
}

impl DerefMut for Secured {
    fn deref_mut(&mut self) -> &mut TestNode {
        &mut self.node
    }
}

impl Secured {
    pub(crate) fn start() -> Self {
        Self::start_with(Files::new(&Authority::new("test")), Vec::new())
    }

    pub(crate) fn start_with(files: Files, flags: Vec<String>) -> Self {
        let mut node = TestNode::start_with([files.flags(), flags].concat());
        node.credentials = Some(PathBuf::from(files.path("")));
        Self { node, files }
    }

    /// An empty node whose peer port is the one of `peers` at `ordinal`.
    pub(crate) fn peer(
        authority: &Authority,
        peers: &[String],
        ordinal: usize,
        flags: &[&str],
    ) -> Self {
        let files = Files::new(authority);
        let all = peers.join(",");
        let number = ordinal.to_string();
        let own = ["--join", &all, "--ordinal", &number, "--peer-listen", &peers[ordinal]];
        let flags =
            own.iter().chain(flags).map(ToString::to_string).chain(files.peer_flags()).collect();
        Self::start_with(files, flags)
    }

    /// Declares a user whose password is [`password_of`] its name.
    pub(crate) fn user(&self, name: &str, fields: &str) {
        self.run(&["apply", "-f", "-"], user_manifest(name, &password_of(name), fields)).rows();
    }

    pub(crate) fn run_as(&self, user: &str, arguments: &[&str], input: &str) -> Ran {
        let mut command = self.command(arguments);
        Ran::of(command.env("RUNNEL_USER", user).env("RUNNEL_PASSWORD", password_of(user)), input)
    }

    pub(crate) fn sql_as(&self, user: &str, statements: &str) -> Ran {
        self.run_as(user, &["sql", "--database", "db"], statements)
    }

    pub(crate) fn options(&self) -> ConnectOptions {
        ConnectOptions::new(&self.address).with_ca(self.files.path("ca.crt"))
    }

    pub(crate) async fn client_as(&self, user: &str) -> Client {
        Client::connect_with(self.options().with_login(user, password_of(user).parse().unwrap()))
            .await
            .unwrap()
    }

    pub(crate) async fn consumer_as(
        &self,
        user: &str,
        group: &str,
        topic: &str,
    ) -> runnel_client::Result<Consumer> {
        self.client_as(user).await.consumer(ConsumerOptions::new(group, [topic])).await
    }
}

pub(crate) fn password_of(user: &str) -> String {
    format!("sesame of {user}")
}

pub(crate) fn user_manifest(name: &str, password: &str, fields: &str) -> String {
    let secret = format!(
        "apiVersion: v1\nkind: Secret\nmetadata: {{name: {name}}}\nstringData: {{password: {password:?}}}\n"
    );
    format!(
        "{secret}---\n{}",
        manifest("User", name, &format!("passwordSecret: {{name: {name}}}, {fields}"))
    )
}

/// The field of a User that grants these privileges on `db.<table>`.
pub(crate) fn granting(privileges: &str, table: &str) -> String {
    format!("grants: [{{privileges: [{privileges}], database: db, table: '{table}'}}]")
}

pub(crate) fn local_address() -> String {
    format!("127.0.0.1:{}", free_port())
}

pub(crate) fn channel(address: &str, tls: ClientTlsConfig) -> Channel {
    let url = format!("https://{}", address.trim_start_matches("https://"));
    Endpoint::from_shared(url).unwrap().tls_config(tls).unwrap().connect_lazy()
}

pub(crate) fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Calls any gRPC method with encoded messages, and returns its first response.
pub(crate) async fn call(
    channel: &Channel,
    path: &str,
    authorization: Option<&str>,
    messages: Vec<Vec<u8>>,
) -> Result<Option<Vec<u8>>, Status> {
    let mut grpc = Grpc::new(channel.clone());
    let mut request = Request::new(stream::iter(messages));
    if let Some(value) = authorization {
        request.metadata_mut().insert("authorization", value.parse().unwrap());
    }
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    grpc.streaming(request, format!("/{path}").parse().unwrap(), Verbatim)
        .await?
        .into_inner()
        .message()
        .await
}

/// Makes a GET request, and returns the response's status and body.
pub(crate) async fn get(
    channel: &Channel,
    path: &str,
    authorization: Option<String>,
) -> (u16, String) {
    send(channel, http::Request::get(path).body(Body::empty()).unwrap(), authorization).await
}

pub(crate) async fn post_csv(
    channel: &Channel,
    path: &str,
    text: &str,
    authorization: Option<String>,
) -> (u16, String) {
    let request = http::Request::post(path).header(http::header::CONTENT_TYPE, "text/csv");
    send(channel, request.body(Body::new(text.to_owned())).unwrap(), authorization).await
}

async fn send(
    channel: &Channel,
    mut request: http::Request<Body>,
    authorization: Option<String>,
) -> (u16, String) {
    let mut channel = channel.clone();
    request
        .headers_mut()
        .extend(authorization.map(|value| (http::header::AUTHORIZATION, value.parse().unwrap())));
    poll_fn(|context| channel.poll_ready(context)).await.unwrap();
    let (head, body) = channel.call(request).await.unwrap().into_parts();
    let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await.unwrap();
    (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
}

struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
