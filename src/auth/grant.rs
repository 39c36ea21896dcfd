//! Roles, and what each may do.

use serde::{Deserialize, Serialize};

use super::Quota;
use crate::model::{Actor, Reach};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Viewer,
    Caller,
    Worker,
    Operator,
    Admin,
}

/// Each displays as the words that follow "may".
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
pub enum Permission {
    #[strum(to_string = "read commands and devices")]
    Read,
    #[strum(to_string = "send or cancel commands")]
    Send,
    /// Workers, pauses, the catalog and counts.
    #[strum(to_string = "inspect the fleet")]
    Inspect,
    /// Rulings, pauses and labels.
    #[strum(to_string = "operate the fleet")]
    Operate,
    #[strum(to_string = "attach as a worker")]
    Attach,
    #[strum(to_string = "mint tokens")]
    Mint,
    #[strum(to_string = "change the catalog or manage tokens")]
    Administer,
}

impl Role {
    pub fn allows(self, permission: Permission) -> bool {
        use Permission::*;
        match self {
            Self::Viewer => matches!(permission, Read | Inspect | Mint),
            Self::Caller => matches!(permission, Read | Send | Mint),
            Self::Worker => permission == Attach,
            Self::Operator => matches!(permission, Read | Send | Inspect | Operate | Mint),
            Self::Admin => true,
        }
    }
}

/// What a token's holder gets. It never changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    /// The token's name.
    pub actor: Actor,
    pub role: Role,
    pub reach: Reach,
    pub quota: Quota,
}
