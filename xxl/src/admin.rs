//! The HTTP client for one admin.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use reqwest::{Client, Url};
use serde::Serialize;

use crate::client::{create_http_client_builder, describe_http_error, read_response_body};
use crate::settings::{AccessToken, AdminSettings};
use crate::text::truncate_text;
use crate::wire::{self, AdminResponse, Callback};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE_BYTES: usize = 64 * 1024;

pub struct AdminClient {
    url: Url,
    client: Client,
    app_name: String,
    token: Option<AccessToken>,
    token_hint: Option<String>,
    /// Whether the last accepted callback body was `{"callbackList": [..]}` instead of `[..]`. No
    /// format works with all admin versions and no call returns the version, so a rejected callback
    /// is retried in the other format.
    wraps_callbacks: AtomicBool,
}

impl AdminClient {
    pub fn from_settings(settings: &AdminSettings) -> Result<Vec<Self>> {
        let urls = settings.parse_urls()?;
        let token = settings.require_token()?;
        let client = create_http_client_builder(&urls).timeout(REQUEST_TIMEOUT).build()?;
        let create_admin = |url| Self {
            url,
            client: client.clone(),
            app_name: settings.app_name.clone(),
            token: token.clone(),
            token_hint: settings.token_hint.clone(),
            wraps_callbacks: AtomicBool::new(false),
        };
        Ok(urls.into_iter().map(create_admin).collect())
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Checks the URL and the token by sending an empty callback, which has no effect on the admin.
    pub async fn probe(&self) -> Result<()> {
        self.send_results(Vec::new).await
    }

    pub(crate) async fn register(&self, address: &str) -> Result<()> {
        self.check_response(
            self.post_json("registry", &wire::build_registration_body(&self.app_name, address))
                .await?,
        )
    }

    pub(crate) async fn deregister(&self, address: &str) -> Result<()> {
        let body = wire::build_registration_body(&self.app_name, address);
        self.check_response(self.post_json("registryRemove", &body).await?)
    }

    /// `results` is called again for a retry in the other format, because a result may have been
    /// superseded in the meantime.
    pub(crate) async fn send_results(&self, results: impl Fn() -> Vec<Callback>) -> Result<()> {
        let send = async |is_wrapped: bool| {
            if is_wrapped {
                self.post_json("callback", &serde_json::json!({"callbackList": results()})).await
            } else {
                self.post_json("callback", &results()).await
            }
        };
        let is_wrapped = self.wraps_callbacks.load(Ordering::Relaxed);
        let response = send(is_wrapped).await?;
        if response.code != 200 && send(!is_wrapped).await?.code == 200 {
            self.wraps_callbacks.store(!is_wrapped, Ordering::Relaxed);
            return Ok(());
        }
        self.check_response(response)
    }

    async fn post_json(&self, call: &str, body: &impl Serialize) -> Result<AdminResponse> {
        const CONTEXT_PATH_HINT: &str = "check the context path in XXL_JOB_ADMIN_ADDRESSES \
            (/xxl-job-admin by default up to 3.4.0, none from 3.4.1)";
        let request = (self.client)
            .post(format!("{}/api/{call}", self.url.as_str().trim_end_matches('/')))
            .header("content-type", "application/json;charset=UTF-8")
            .header(wire::APP_NAME_HEADER, &self.app_name)
            // Admins 3.3.0 and 3.3.1 require this header even if they have no token.
            .header(wire::TOKEN_HEADER, self.token.as_ref().map_or("none", AccessToken::expose));
        let response = request.json(body).send().await;
        let response = response.map_err(|error| anyhow!(describe_http_error(&error)))?;
        match response.status().as_u16() {
            200 => {}
            status @ (401 | 403) => bail!(
                "the server returned HTTP {status}, which the admin's API never does: allow this \
                 executor in the gateway's access rules, or use the admin's direct address"
            ),
            status @ 300..=404 => bail!("the server returned HTTP {status}: {CONTEXT_PATH_HINT}"),
            status => bail!("the server returned HTTP {status}"),
        }
        let response = read_response_body(response, MAX_RESPONSE_BYTES).await?;
        serde_json::from_slice(&response)
            .map_err(|_| anyhow!("the response is not XXL-Job JSON: {CONTEXT_PATH_HINT}"))
    }

    fn check_response(&self, response: AdminResponse) -> Result<()> {
        if response.code == 200 {
            return Ok(());
        }
        let mut message = response.msg.unwrap_or_default();
        let mut hint = String::new();
        if message.to_lowercase().contains("token") {
            hint = format!(
                ": XXL_JOB_ACCESSTOKEN must equal the admin's token (from 3.5.0, the token of the \
                 group {}, which must exist)",
                self.app_name
            );
            if let Some(token_hint) = &self.token_hint {
                hint += &format!("; {token_hint}");
            }
        }
        if let Some(token) = &self.token {
            message = message.replace(token.expose(), "***");
        }
        bail!("the admin rejected the request with {:?}{hint}", truncate_text(&message, 200))
    }
}
