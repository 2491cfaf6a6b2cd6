//! Posts rows as arrays of JSON objects.

use std::{fmt::Write, time::Duration};

use anyhow::{Context as _, Result, anyhow};
use itertools::Itertools;
use jiff::{Timestamp, fmt::rfc2822};
use reqwest::{
    Client, Response, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
};
use runnel_crds::HttpTarget;
use runnel_outside::{Secret, http_client};
use runnel_text::write::Cells;
use serde_json::Value;
use xxhash_rust::xxh3::{Xxh3, xxh3_64};

use super::{
    part::Part,
    target::{Batching, Context, Target, WriteError},
};
use crate::status::Stalled;

const ROWS_PER_REQUEST: usize = 2_000;
const REQUEST_TIMEOUT: Duration = Duration::from_mins(1);
/// A server's mistake must not stop a Sink for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);
/// How much of a refusal's body is quoted.
const QUOTED_BYTES: usize = 512;

pub(crate) struct Endpoint {
    client: Client,
    url: String,
    headers: HeaderMap,
    subscription: String,
    secret: Secret,
}

impl Target for Endpoint {
    type Settings = HttpTarget;

    fn batching(_: &HttpTarget) -> Result<Batching> {
        Ok(Batching { rows_per_write: ROWS_PER_REQUEST, ..Batching::default() })
    }

    async fn open(settings: &HttpTarget, context: Context<'_>) -> Result<Self> {
        Ok(Self {
            client: http_client(context.secret, REQUEST_TIMEOUT)?,
            url: settings.url.clone(),
            headers: headers(settings, context.secret)?,
            subscription: context.subscription.id.clone(),
            secret: context.secret.clone(),
        })
    }

    async fn write(&mut self, parts: &[Part]) -> Result<(), WriteError> {
        let body = body(parts)?;
        let key = self.idempotency_key(parts, &body);
        let request = self
            .client
            .post(&self.url)
            .headers(self.headers.clone())
            .header("Idempotency-Key", key);
        // The URL may have a token in its query.
        let response = request.body(body).send().await.map_err(reqwest::Error::without_url)?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let pause = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value, Timestamp::now()));
        let cause = anyhow!("the server answered {status}: {}", self.quote(response).await);
        Err(match (status, pause) {
            (
                StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY,
                None,
            ) => WriteError::Unfit(cause),
            _ => WriteError::Retry(cause, pause.unwrap_or_default()),
        })
    }
}

impl Endpoint {
    /// Equal only for the same rows of the same log, since two readings may well be alike.
    fn idempotency_key(&self, parts: &[Part], body: &str) -> String {
        let mut digest = Xxh3::with_seed(xxh3_64(body.as_bytes()));
        digest.update(self.subscription.as_bytes());
        for part in parts {
            digest.update(
                format!(" {} {:?} {}", part.log, part.positions.first(), part.arrival_nanos)
                    .as_bytes(),
            );
        }
        format!("{:032x}", digest.digest128())
    }

    async fn quote(&self, mut response: Response) -> String {
        let start = response.chunk().await.ok().flatten().unwrap_or_default();
        // Cutting first could leave part of a secret that is then not recognised.
        let text = self.secret.redact(String::from_utf8_lossy(&start).into_owned());
        format!("{:?}", text[..text.floor_char_boundary(QUOTED_BYTES)].trim())
    }
}

fn headers(settings: &HttpTarget, secret: &Secret) -> Result<HeaderMap> {
    let bearer = secret.get("token").map(|token| format!("Bearer {token}"));
    let login = bearer.or_else(|| Some(format!("Basic {}", secret.basic_login()?)));
    let given = settings.headers.iter().map(|(name, value)| (&**name, &**value));
    let hidden =
        secret.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)));
    let mut headers =
        HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    for (name, value) in
        given.chain(hidden).chain(login.as_deref().map(|login| (AUTHORIZATION.as_str(), login)))
    {
        let parsed = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
        let (name, value) = parsed
            .ok_or_else(|| Stalled(format!("the header {name:?} or its value is not valid")))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

fn body(parts: &[Part]) -> Result<String> {
    let mut objects = Vec::new();
    for part in parts {
        let cells = Cells::of(&part.rows)?;
        let has_stream = part.rows.column_by_name("_stream").is_some();
        let stream = Value::from(&*part.stream.name);
        for row in 0..cells.row_count {
            let mut object = cells.json_object(row);
            if !has_stream {
                object.pop().context("a row is no object")?;
                write!(object, r#","_stream":{stream}}}"#)?;
            }
            objects.push(object);
        }
    }
    Ok(format!("[{}]", objects.iter().format(",")))
}

/// The header has a number of seconds, or a date.
fn retry_after(value: &HeaderValue, now: Timestamp) -> Option<Duration> {
    let text = value.to_str().ok()?.trim();
    let until = |then: Timestamp| then.duration_since(now).try_into().unwrap_or_default();
    let pause = text.parse().map(Duration::from_secs).ok();
    let pause = pause.or_else(|| rfc2822::parse(text).ok().map(|then| until(then.timestamp())))?;
    Some(pause.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_bound() {
        let now = "2026-03-02T08:00:00Z".parse().unwrap();
        let seconds =
            |text| retry_after(&HeaderValue::from_static(text), now).map(|pause| pause.as_secs());
        assert_eq!(seconds("7"), Some(7));
        assert_eq!(seconds("Mon, 02 Mar 2026 08:00:30 GMT"), Some(30));
        assert_eq!(seconds("Mon, 02 Mar 2026 07:00:00 GMT"), Some(0));
        assert_eq!(seconds("999999999"), Some(3_600));
        assert_eq!(seconds("soon"), None);
    }
}
