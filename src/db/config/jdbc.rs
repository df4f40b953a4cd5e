//! The JDBC URL parameters that the executor does not implement.

/// Parameters that are ignored, because they affect only how the Java driver caches, batches, logs,
/// reconnects or converts values.
const JAVA_DRIVER_ONLY: &str = "
    allowLoadLocalInfile allowLocalInfile allowMultiQueries allowPublicKeyRetrieval
    allowUrlInLocalInfile alwaysSendSetIsolation autoDeserialize autoReconnect
    autoReconnectForPools cacheCallableStmts cachePrepStmts cacheResultSetMetadata
    cacheServerConfiguration callableStmtCacheSize characterSetResults connectionAttributes
    connectionCollation continueBatchOnError databaseTerm defaultFetchSize dontTrackOpenResources
    dumpQueriesOnException elideSetAutoCommits emptyStringsConvertToZero enableQueryTimeouts
    failOverReadOnly gatherPerfMetrics generateSimpleParameterMetadata
    includeInnodbStatusInDeadlockExceptions initialTimeout interactiveClient
    jdbcCompliantTruncation logger logSlowQueries maintainTimeStats maxAllowedPacket
    maxQuerySizeToLog maxReconnects metadataCacheSize netTimeoutForStreamingResults
    noAccessToProcedureBodies noDatetimeStringSync nullCatalogMeansCurrent nullDatabaseMeansCurrent
    nullNamePatternMatchesAll pinGlobalTxToPhysicalConnection prepStmtCacheSize
    prepStmtCacheSqlLimit preserveInstants profileSQL queryTimeoutKillsConnection
    readOnlyPropagatesToServer remarks rewriteBatchedStatements sendFractionalSeconds
    slowQueryThresholdMillis tcpKeepAlive tcpNoDelay tcpRcvBuf tcpSndBuf tinyInt1isBit
    transformedBitIsBoolean treatMysqlDatetimeAsTimestamp treatUtilDateAsTimestamp useAffectedRows
    useBulkStmts useCompression useConfigs useCursorFetch useInformationSchema
    useJDBCCompliantTimezoneShift useLegacyDatetimeCode useLocalSessionState
    useLocalTransactionState useOldAliasMetadataBehavior useReadAheadInput useServerPrepStmts
    useTimezone useUnbufferedInput useUnicode useUsageAdvisor yearIsDateType zeroDateTimeBehavior";

/// Parameters that are rejected, because some of their values would change behaviour. Each entry
/// has whitespace-separated names and a remedy.
const UNSUPPORTED: [(&str, &str); 9] = [
    (
        "sessionVariables initSql",
        "the executor sets the session variables, so remove it; for a time zone, use timezone=",
    ),
    (
        "trustCertificateKeyStoreUrl trustCertificateKeyStoreType trustCertificateKeyStorePassword
         trustStore trustStoreType trustStorePassword",
        "export the CA with `keytool -exportcert -rfc`, and pass that file as ssl-ca= instead",
    ),
    (
        "clientCertificateKeyStoreUrl clientCertificateKeyStoreType
         clientCertificateKeyStorePassword keyStore keyStoreType keyStorePassword",
        "pass the certificate and its key as PEM files in ssl-cert= and ssl-key= instead",
    ),
    (
        "enabledTLSProtocols tlsVersions enabledSSLCipherSuites tlsCiphersuites",
        "the executor supports TLS 1.2 and 1.3, so remove it and restrict TLS on the server",
    ),
    ("createDatabaseIfNotExist", "create the database first, and remove it"),
    ("characterEncoding", "the executor always uses utf8mb4, so remove it"),
    ("socksProxyHost socksProxyPort socketFactory", "connect directly, or through socket="),
    (
        "queryInterceptors statementInterceptors connectionLifecycleInterceptors
         exceptionInterceptors propertiesTransform authenticationPlugins
         defaultAuthenticationPlugin",
        "the executor cannot load Java classes, so remove it",
    ),
    ("maxRows", "a build must read every row, so remove it"),
];

pub fn is_known_parameter(name: &str) -> bool {
    contains_name(JAVA_DRIVER_ONLY, name)
        || UNSUPPORTED.iter().any(|(names, _)| contains_name(names, name))
}

pub fn find_unsupported_parameter_remedy(name: &str, value: &str) -> Option<&'static str> {
    let value = value.to_lowercase();
    let has_no_effect = match name.to_lowercase().as_str() {
        "createdatabaseifnotexist" => value == "false",
        // The server converts from each of these encodings, so the stored text is identical.
        "characterencoding" => value.starts_with("utf") || value.starts_with("gb"),
        "enabledtlsprotocols" | "tlsversions" => value.contains("tlsv1.2"),
        _ => false,
    };
    let entry = UNSUPPORTED.iter().find(|(names, _)| contains_name(names, name));
    entry.filter(|_| !has_no_effect).map(|(_, remedy)| *remedy)
}

fn contains_name(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(name))
}
