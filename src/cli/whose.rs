//! The flags that name one user's data.

use anyhow::{Context, Result};

use super::Place;
use crate::config::Config;
use crate::proxy::identity;
use crate::state::{Owner, PERSONAL_TENANT, Store};

#[derive(clap::Args)]
pub struct Whose {
    /// Whose data
    #[arg(long, value_name = "NAME", global = true)]
    user: Option<String>,
    /// The credential that the user's app sends with its chat requests
    #[arg(long, env = "WEIR_KEY", hide_env_values = true, global = true)]
    key: Option<String>,
    /// A tenant's name instead of --key. With neither: the only tenant that knows the user, else that of `serve --user`
    #[arg(long, value_name = "NAME", global = true)]
    tenant: Option<String>,
    #[command(flatten)]
    place: Place,
}

impl Whose {
    pub async fn open(self) -> Result<(Config, Store, Owner)> {
        let config = self.place.load()?;
        let user = self
            .user
            .or(config.user.clone())
            .map(|user| identity::user_name(user.as_bytes()))
            .filter(|user| !user.is_empty());
        let user = user.context("name the user with --user")?;
        let store = Store::connected(&config.store_settings()).await?;
        let tenant = match self
            .tenant
            .or(self.key.map(|key| identity::tenant(&config, store.key(), vec![key.trim().as_bytes()])))
        {
            Some(tenant) => tenant,
            None => identity::sole_tenant(&config, &store, &user).await?.unwrap_or_else(|| {
                eprintln!(
                    "This is the data of `weir serve --user {user}`. For an app's user, pass its credential with --key."
                );
                PERSONAL_TENANT.into()
            }),
        };
        Ok((config, store, Owner { tenant, user }))
    }
}
