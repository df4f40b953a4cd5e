//! The HTTP transport of the master-data client.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use reqwest::{Client, StatusCode, Url};
use xxl::AccessToken;

use crate::storage::master_data::{MasterDataClient, Transport};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
/// The delays before the second and the third attempt.
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const MAX_RESPONSE_BYTES: usize = 8 * 1024 * 1024;

/// Creates a client for the service at `url`. `token` is sent as a bearer token.
pub fn create_master_data_client(url: Url, token: Option<AccessToken>) -> Result<MasterDataClient> {
    let client = xxl::create_http_client_builder([&url]).timeout(REQUEST_TIMEOUT).build()?;
    Ok(MasterDataClient::new(HttpTransport { url, token, client }))
}

struct HttpTransport {
    url: Url,
    token: Option<AccessToken>,
    client: Client,
}

impl HttpTransport {
    async fn send_request(&self, route: &str, body: Vec<u8>) -> Result<Vec<u8>> {
        let url = format!("{}/{route}", self.url.as_str().trim_end_matches('/'));
        let mut request = self.client.post(url).header("content-type", "application/json");
        if let Some(token) = &self.token {
            request = request.bearer_auth(token.expose());
        }
        let response = request.body(body).send().await?.error_for_status()?;
        ensure!(
            response.status() == StatusCode::OK,
            "the server returned HTTP {}",
            response.status()
        );
        xxl::read_response_body(response, MAX_RESPONSE_BYTES).await
    }
}

#[async_trait]
impl Transport for HttpTransport {
    async fn post_json(&self, route: &str, body: Vec<u8>) -> Result<Vec<u8>> {
        let mut delays = RETRY_DELAYS.into_iter();
        loop {
            let result = self.send_request(route, body.clone()).await;
            let Some(error) = result.as_ref().err().and_then(anyhow::Error::downcast_ref) else {
                return result;
            };
            match delays.next() {
                Some(delay) if is_transient(error) => tokio::time::sleep(delay).await,
                _ => return Err(anyhow!(xxl::describe_http_error(error))),
            }
        }
    }
}

fn is_transient(error: &reqwest::Error) -> bool {
    error
        .status()
        .is_none_or(|status| status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS)
}
