//! The flags that name one user's data.

use anyhow::{Context, Result, bail};

use super::Place;
use crate::config::Config;
use crate::model::UserName;
use crate::proxy::identity;
use crate::state::{Owner, PERSONAL_TENANT, Store};

#[derive(clap::Args)]
pub struct Whose {
    /// Whose data
    #[arg(long, value_name = "NAME", global = true)]
    user: Option<UserName>,
    /// The credential that the user's app sends with its chat requests
    #[arg(long, env = "WEIR_KEY", hide_env_values = true, global = true)]
    key: Option<String>,
    /// A tenant's name instead of --key. With neither: the only tenant that knows the user, else that of `weir run`
    #[arg(long, value_name = "NAME", global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Whose {
    pub async fn open(self, is_read_only: bool) -> Result<(Config, Store, Owner)> {
        let config = self.place.load()?;
        let user = self
            .user
            .or(config.user.clone())
            .filter(|user| !user.is_empty());
        let user = user.context("name the user with --user")?;
        let store = open_store(&config, is_read_only).await?;
        let tenant = match self
            .tenant
            .or(self.key.map(|key| identity::tenant(&config, store.access.key(), vec![key.trim().as_bytes()])))
        {
            Some(tenant) => tenant,
            None => sole_tenant(&store, &user).await?.unwrap_or_else(|| {
                eprintln!(
                    "This is the data of `weir run`, and of `weir serve --user`. For an app's user, pass its credential with --key."
                );
                PERSONAL_TENANT.into()
            }),
        };
        Ok((config, store, Owner { tenant, user }))
    }
}

pub async fn open_store(config: &Config, is_read_only: bool) -> Result<Store> {
    let store = Store::connected(&config.store_settings(), is_read_only).await?;
    store
        .access
        .upgrade_notice()
        .inspect(|notice| eprintln!("weir: {notice}"));
    Ok(store)
}

/// `None` where no tenant knows the user.
pub async fn sole_tenant(store: &Store, user: &str) -> Result<Option<String>> {
    match &store.conversations.tenants_of(user).await?[..] {
        [] => Ok(None),
        [only] => Ok(Some(only.clone())),
        several => {
            bail!(
                "the tenants {} each know a user of that name; choose one with --tenant",
                several.join(" and ")
            )
        }
    }
}
