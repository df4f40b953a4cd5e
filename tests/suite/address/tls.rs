//! TLS connections to a database server, an admin and a master-data service, with generated
//! certificates.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::PrivateKeyDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use selection_executor::db::config::ConnectionConfig;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::process::Command;
use tokio_rustls::TlsAcceptor;

use super::run_migrate;
use crate::support::{
    ChildProcess, CommandOutput, TestContext, TestDatabase, assert_contains, build_command,
    find_free_port, wait_until,
};

struct CertificateAuthority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    file: String,
}

struct TlsIdentity {
    certificate: Vec<u8>,
    key: KeyPair,
}

fn build_certificate_params(name: &str, is_ca: bool) -> CertificateParams {
    let mut parameters = CertificateParams::new([name.into()]).unwrap();
    parameters.distinguished_name.push(DnType::CommonName, name);
    if is_ca {
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    }
    parameters
}

impl CertificateAuthority {
    fn new(directory: &TempDir, name: &str) -> Self {
        let key = KeyPair::generate().unwrap();
        let issuer =
            CertifiedIssuer::self_signed(build_certificate_params(name, true), key).unwrap();
        let file = format!("{}/{name}.pem", directory.path().display());
        fs::write(&file, issuer.pem()).unwrap();
        Self { issuer, file }
    }

    fn issue_certificate(&self, host: &str) -> TlsIdentity {
        let key = KeyPair::generate().unwrap();
        let certificate =
            build_certificate_params(host, false).signed_by(&key, &self.issuer).unwrap();
        TlsIdentity { certificate: certificate.der().to_vec(), key }
    }
}

impl TlsIdentity {
    fn create_self_signed(is_ca: bool) -> Self {
        let key = KeyPair::generate().unwrap();
        let certificate = build_certificate_params("127.0.0.1", is_ca).self_signed(&key).unwrap();
        Self { certificate: certificate.der().to_vec(), key }
    }

    /// Creates an X.509 v1 certificate. rcgen generates only v3, so the version field is
    /// overwritten; verifiers parse it before they check the signature.
    fn create_version_1() -> Self {
        let mut identity = Self::create_self_signed(false);
        let mut windows = identity.certificate.windows(5);
        let version = windows.position(|bytes| bytes == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
        identity.certificate[version] = 0;
        identity
    }

    fn write_pem_files(&self, directory: &TempDir) -> (PathBuf, PathBuf) {
        let files = (directory.path().join("server.pem"), directory.path().join("server.key"));
        fs::write(&files.0, pem::encode(&pem::Pem::new("CERTIFICATE", &*self.certificate)))
            .unwrap();
        fs::write(&files.1, self.key.serialize_pem()).unwrap();
        files
    }
}

/// Starts an HTTPS admin that accepts every call, and returns its URL.
async fn start_https_admin(identity: &TlsIdentity) -> String {
    let key = any_supported_type(&PrivateKeyDer::Pkcs8(identity.key.serialize_der().into()));
    let certified = CertifiedKey::new(vec![identity.certificate.clone().into()], key.unwrap());
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(certified)));
    let acceptor = TlsAcceptor::from(Arc::new(config));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(mut stream) = acceptor.accept(stream).await {
                let response = b"HTTP/1.1 200 OK\r\ncontent-length: 12\r\n\r\n{\"code\":200}";
                let _ = stream.read(&mut [0; 4096]).await;
                let _ = stream.write_all(response).await;
                let _ = stream.read_to_end(&mut Vec::new()).await;
            }
        }
    });
    url
}

async fn run_doctor(database_url: &str, admin_url: &str, system_roots: &str) -> String {
    let settings = [
        ("XXL_JOB_ADMIN_ADDRESSES", admin_url),
        ("XXL_JOB_ACCESSTOKEN", "token"),
        ("SSL_CERT_FILE", system_roots),
    ];
    let output =
        CommandOutput::from_command(build_command(database_url, &["doctor"]).envs(settings)).await;
    output.stdout + output.stderr.as_str()
}

#[tokio::test]
async fn an_admin_certificate_error_is_reported_with_its_cause_and_remedy() {
    let database = TestDatabase::create().await;
    let directory = TempDir::new().unwrap();
    let ca = CertificateAuthority::new(&directory, "server_ca");
    let other_ca = CertificateAuthority::new(&directory, "other");
    for (identity, expected_fragments) in [
        (ca.issue_certificate("127.0.0.1"), ["accepts the executor's requests", "https://"]),
        (other_ca.issue_certificate("127.0.0.1"), ["from an unknown CA", "SSL_CERT_FILE"]),
        (TlsIdentity::create_self_signed(false), ["is self-signed", "SSL_CERT_FILE"]),
        (TlsIdentity::create_self_signed(true), ["(CA:TRUE)", "CA:FALSE"]),
        (TlsIdentity::create_version_1(), ["X.509 v1", "a v3 certificate"]),
        (ca.issue_certificate("admin.test"), ["another host name", "subjectAltName"]),
    ] {
        let report = run_doctor(&database.url, &start_https_admin(&identity).await, &ca.file).await;
        for fragment in expected_fragments {
            assert_contains(&report, fragment);
        }
    }

    let self_signed = TlsIdentity::create_self_signed(false);
    let (file, _) = self_signed.write_pem_files(&directory);
    let report =
        run_doctor(&database.url, &start_https_admin(&self_signed).await, file.to_str().unwrap())
            .await;
    assert_contains(report, "accepts the executor's requests");
}

#[tokio::test]
async fn a_master_data_certificate_error_is_reported_with_its_cause() {
    let world = TestContext::new().await;
    let service = start_https_admin(&TlsIdentity::create_self_signed(false)).await;
    let id = world.create_new_session(&[101]).await;
    let output =
        CommandOutput::from_command(world.build_command(&["run"]).env("MASTER_DATA_URL", service))
            .await;
    assert_contains(output.stdout, "is self-signed");
    assert_eq!(world.query_session(id, "status").await, "BUILD_FAILED");
}

/// All cases share one test, because a server takes seconds to start. A new server also has no time
/// zone tables, which the `timezone` cases require.
#[tokio::test]
async fn database_tls_and_time_zone_parameters_are_enforced_and_their_remedies_work() {
    let directory = TempDir::new().unwrap();
    let ca = CertificateAuthority::new(&directory, "server_ca");
    let other_ca = CertificateAuthority::new(&directory, "other");
    let (certificate, key) = ca.issue_certificate("database.test").write_pem_files(&directory);
    let port = find_free_port().to_string();
    // conda-forge's MySQL 5.7 supports at most TLS 1.1, so the default engine is used instead.
    let engine = std::env::var("DB_ENGINE").unwrap_or_default().replace("mysql-5.7", "");
    let _server = ChildProcess::spawn_without_output(
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/database"))
            .env("DB_ENGINE", engine)
            .arg(directory.path().join("server"))
            .args([&port, "--innodb-buffer-pool-size=32M", "--performance-schema=OFF"])
            .arg(format!("--ssl-cert={}", certificate.display()))
            .arg(format!("--ssl-key={}", key.display())),
    );
    let url = format!("mysql://root@127.0.0.1:{port}/selection");
    let plaintext_config = ConnectionConfig::parse(&format!("{url}?ssl-mode=disabled")).unwrap();
    let mut control =
        wait_until("the server is up", async || plaintext_config.connect().await.ok()).await;

    let assert_connection = async |query: &str,
                                   system_roots: &str,
                                   expected_error: Option<&str>| {
        let url = format!("{url}?{query}");
        let output = run_migrate(&[("DATABASE_URL", &url), ("SSL_CERT_FILE", system_roots)]).await;
        assert_eq!(output.code, i32::from(expected_error.is_some()), "{query}: {output:?}");
        assert_contains(output.stderr, expected_error.unwrap_or_default());
    };
    let server_ca_file = ca.file.as_str();
    let other_ca_file = other_ca.file.as_str();
    let unknown_ca_error = Some("from an unknown CA: pass the issuing CA as ssl-ca=FILE");
    let identity = format!("ssl-mode=verify_identity&ssl-ca={server_ca_file}");
    assert_connection(&format!("ssl-mode=verify_ca&ssl-ca={server_ca_file}"), other_ca_file, None)
        .await;
    assert_connection(&format!("ssl-ca={server_ca_file}"), other_ca_file, None).await;
    assert_connection(&identity, other_ca_file, Some("another host name")).await;
    assert_connection(&format!("{identity}&tls-sni-servername=database.test"), other_ca_file, None)
        .await;
    assert_connection("ssl-mode=required", other_ca_file, None).await;
    assert_connection("verifyServerCertificate=true", server_ca_file, None).await;
    assert_connection("verifyServerCertificate=true", other_ca_file, unknown_ca_error).await;
    assert_connection("sslMode=VERIFY_CA&useSSL=false", other_ca_file, unknown_ca_error).await;
    assert_connection("sslMode=VERIFY_IDENTITY", server_ca_file, Some("another host name")).await;
    // The system roots contain the server's CA, but `ssl-ca` specifies a different one.
    for mode in ["preferred", "required", "verify_ca", "verify_identity"] {
        let query =
            format!("ssl-mode={mode}&ssl-ca={other_ca_file}&tls-sni-servername=database.test");
        assert_connection(&query, server_ca_file, unknown_ca_error).await;
    }
    // `ssl-ca` applies only to the database. HTTP clients use the unchanged system roots.
    let pinned = format!("{url}?ssl-ca={server_ca_file}");
    for (issuer, expected) in
        [(&other_ca, "accepts the executor's requests"), (&ca, "from an unknown CA")]
    {
        let admin = start_https_admin(&issuer.issue_certificate("127.0.0.1")).await;
        assert_contains(run_doctor(&pinned, &admin, other_ca_file).await, expected);
    }

    let forced = "forceConnectionTimeZoneToSession=true&serverTimezone";
    assert_connection("timezone=Asia/Shanghai", server_ca_file, Some("write timezone=%2B08:00 in"))
        .await;
    assert_connection("timezone=%2B08:00", server_ca_file, None).await;
    assert_connection(
        &format!("{forced}=Asia/Tokyo"),
        server_ca_file,
        Some("write serverTimezone=%2B09:00 in"),
    )
    .await;
    assert_connection(&format!("{forced}=%2B09:00"), server_ca_file, None).await;

    let version = sqlx::query_scalar::<_, String>("SELECT VERSION()").fetch_one(&mut control);
    let is_mariadb = version.await.unwrap().contains("MariaDB");
    let reload = if is_mariadb { "FLUSH SSL" } else { "ALTER INSTANCE RELOAD TLS" };
    let verify = "ssl-mode=verify_ca";
    for (identity, query, expected_error, remedy) in [
        (TlsIdentity::create_self_signed(false), verify, "self-signed", "ssl-mode=required"),
        (TlsIdentity::create_self_signed(true), verify, "(CA:TRUE)", "ssl-mode=required"),
        (TlsIdentity::create_version_1(), "useSSL=true", "X.509 v1", "ssl-mode=disabled"),
    ] {
        identity.write_pem_files(&directory);
        sqlx::raw_sql(reload).execute(&mut control).await.unwrap();
        assert_connection(query, server_ca_file, Some(expected_error)).await;
        assert_connection(query, server_ca_file, Some(remedy)).await;
        assert_connection(remedy, server_ca_file, None).await;
    }
    // The v1 certificate fails every TLS handshake, so these cases show whether one is attempted.
    assert_connection("useSSL=false", server_ca_file, None).await;
    assert_connection("requireSSL=true", server_ca_file, Some("X.509 v1")).await;
}
