use std::fmt;
use std::sync::Arc;

/// A client's identity as ACLs spell it, such as `User:app`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Principal(Arc<str>);

const PREFIX: &str = "User:";

impl Principal {
    /// `name` is a SASL user's name, or a client certificate's subject.
    pub fn user(name: &str) -> Self {
        Self(format!("{PREFIX}{name}").into())
    }

    /// Whoever has shown neither.
    pub fn anonymous() -> Self {
        Self::user("ANONYMOUS")
    }

    pub fn name(&self) -> &str {
        &self.0[PREFIX.len()..]
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Principal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
