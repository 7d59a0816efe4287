//! The settings for who may connect, how, and within which limits. Each broker reads them as it starts.

use super::Kind::{Flag, ListOf, Long, OneOf, Text};
use super::Scope::{Broker, Reserved};
use super::{Kind, Setting};

const INT_MAX: &str = "2147483647";

/// Each can be set for one listener alone, as `listener.name.<listener>.<setting>`.
pub const LISTENER_SETTINGS: &[Setting] = &[
    Setting::new(
        "connections.max.reauth.ms",
        Long { min: 0 },
        "0",
        "How long a SASL login lasts, after which the client must log in again. 0: for ever.",
    )
    .scope(Broker),
    Setting::unset(
        "sasl.enabled.mechanisms",
        ListOf(&["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]),
        "How clients may log in. Unset: both kinds of SCRAM, and over TLS also PLAIN.",
    )
    .scope(Reserved),
    Setting::new(
        "ssl.client.auth",
        OneOf(&["none", "requested", "required"]),
        "none",
        "Whether clients show a certificate.",
    )
    .scope(Reserved),
    Setting::unset(
        "ssl.keystore.location",
        Text,
        "A PEM file with the key and its certificate chain, or a directory with tls.key and tls.crt.",
    )
    .scope(Reserved),
    Setting::new("ssl.keystore.type", OneOf(&["PEM"]), "PEM", "The keystore's format.").scope(Reserved),
    Setting::unset(
        "ssl.truststore.location",
        Text,
        "A PEM file with the CAs of clients' certificates, or a directory with ca.crt.",
    )
    .scope(Reserved),
    Setting::new("ssl.truststore.type", OneOf(&["PEM"]), "PEM", "The truststore's format.").scope(Reserved),
];

pub(super) const SECURITY: &[Setting] = &[
    Setting::new("allow.everyone.if.no.acl.found", Flag, "false", "Whether a resource that has no ACL is open to all.")
        .scope(Reserved),
    Setting::unset(
        "authorizer.class.name",
        OneOf(&["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"]),
        "Either name turns ACLs on. Unset: every client that gets in may do everything.",
    )
    .scope(Reserved),
    Setting::unset("super.users", Text, "Principals that no ACL binds, between semicolons: User:admin;User:CN=ops.")
        .scope(Reserved),
    Setting::new(
        "connection.failed.authentication.delay.ms",
        Kind::int(0),
        "100",
        "How long the answer to a failed login is held back.",
    )
    .scope(Broker),
    Setting::new(
        "connection.login.timeout.ms",
        Kind::int(1),
        "10000",
        "How long a TLS handshake may take, and then a SASL login.",
    )
    .scope(Broker),
    Setting::unset(
        "listener.security.protocol.map",
        Text,
        "name:protocol for each listener: PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL. Otherwise a listener that is \
         named after a protocol has it, and any other PLAINTEXT.",
    )
    .scope(Reserved),
    Setting::new(
        "max.connections",
        Kind::int(0),
        INT_MAX,
        "Client connections on one broker. Never more than half of its file descriptors.",
    )
    .scope(Broker),
    Setting::new("max.connections.per.ip", Kind::int(0), INT_MAX, "Client connections from one address.").scope(Broker),
    Setting::unset("max.connections.per.ip.overrides", Text, "address:count, for addresses with a limit of their own.")
        .scope(Broker),
    Setting::new(
        "queued.max.request.bytes",
        Long { min: -1 },
        "-1",
        "The memory for clients' requests and answers, at least 16 MiB. -1: a quarter of the container's memory \
         limit, and at most 512 MiB.",
    )
    .scope(Broker),
    Setting::unset(
        "sasl.users.file",
        Text,
        "A file with a line name=password for each user that the broker adds or updates as it starts.",
    )
    .scope(Reserved),
    Setting::new(
        "security.inter.broker.protocol",
        OneOf(&["PLAINTEXT", "SSL"]),
        "PLAINTEXT",
        "Whether what this broker sends to others is encrypted. It needs no certificate.",
    )
    .scope(Broker),
];
