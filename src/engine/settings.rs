//! Changes to a fleet's catalog and pauses.

use std::collections::BTreeMap;

use super::{Engine, StoreError};
use crate::{
    machine::Settings,
    model::{
        Code, DeviceFilter, DeviceId, Fleet, Pause, Reach, Refusal, Scope,
        catalog::{CatalogFile, DeclaredDevice, Plan},
        did_you_mean,
    },
};

/// A change of settings is tried this often when others keep getting in first.
const TRIES: usize = 50;

type Declarations = Vec<(DeviceId, DeclaredDevice)>;

impl Engine {
    pub async fn settings(&self, fleet: &Fleet) -> Result<Settings, Refusal> {
        Ok(self.0.store.settings(fleet).await?.0)
    }

    pub async fn apply(&self, fleet: &Fleet, text: &str, dry_run: bool) -> Result<Plan, Refusal> {
        let file = CatalogFile::parse(text)?;
        let declared = self.declared_devices(fleet, file.device_ids()).await?;
        self.change_settings(fleet, |settings| {
            let plan = file.plan(&settings.catalog, &declared)?;
            let devices = (!dry_run && !plan.changes.is_empty()).then(|| plan.devices.clone());
            settings.catalog = plan.catalog.clone();
            Ok((plan, devices))
        })
        .await
    }

    pub(super) async fn add_missing_types(
        &self,
        fleet: &Fleet,
        text: &str,
        reach: &Reach,
    ) -> Result<(), Refusal> {
        let mut file = CatalogFile::parse(text)?;
        file.keep_types_within(reach);
        self.change_settings(fleet, |settings| {
            let plan = file.plan_missing_types(&settings.catalog)?;
            settings.catalog = plan.catalog;
            Ok(((), (!plan.changes.is_empty()).then(Vec::new)))
        })
        .await
    }

    /// False if it was paused already.
    pub async fn pause(&self, fleet: &Fleet, pause: &Pause) -> Result<bool, Refusal> {
        self.check_scope(fleet, &pause.scope).await?;
        self.change_settings(fleet, |settings| {
            let is_new = settings.pauses.iter().all(|other| other.scope != pause.scope);
            settings.pauses.push(pause.clone());
            Ok((is_new, is_new.then(Vec::new)))
        })
        .await
    }

    /// False if it was not paused.
    pub async fn resume(&self, fleet: &Fleet, scope: &Scope) -> Result<bool, Refusal> {
        self.change_settings(fleet, |settings| {
            let lifted = settings.pauses.extract_if(.., |pause| pause.scope == *scope).count() > 0;
            Ok((lifted, lifted.then(Vec::new)))
        })
        .await
    }

    /// A mistyped pause would stop nothing while the operator thinks that it does.
    async fn check_scope(&self, fleet: &Fleet, scope: &Scope) -> Result<(), Refusal> {
        let (reason, name, known): (_, &str, Vec<String>) = match scope {
            Scope::Fleet => return Ok(()),
            Scope::Device(id) => return self.device(fleet, id).await.map(drop),
            Scope::Type(name) => {
                let types = self.settings(fleet).await?.catalog.types;
                ("UNKNOWN_TYPE", name, types.keys().map(ToString::to_string).collect())
            }
            Scope::Worker(id) => {
                let roster = self.0.store.roster(fleet).await?;
                ("UNKNOWN_WORKER", id, roster.0.keys().map(ToString::to_string).collect())
            }
        };
        if known.iter().any(|known| known == name) {
            return Ok(());
        }
        let hint = did_you_mean(name, known.iter().map(String::as_str));
        Err(Refusal::new(
            Code::NotFound,
            reason,
            format!("There is no {scope}, so nothing was paused.{hint}"),
        ))
    }

    /// `change` gives its answer and, if the settings are to be stored, the devices to store with them.
    async fn change_settings<T>(
        &self,
        fleet: &Fleet,
        change: impl Fn(&mut Settings) -> Result<(T, Option<Declarations>), Refusal>,
    ) -> Result<T, Refusal> {
        for _ in 0..TRIES {
            let (mut settings, version) = self.0.store.settings(fleet).await?;
            let (answer, devices) = change(&mut settings)?;
            let Some(devices) = devices else { return Ok(answer) };
            match self.0.store.save_settings(fleet, version, &settings, &devices).await {
                Err(StoreError::Raced) => {}
                saved => return Ok(saved.map(|()| answer)?),
            }
        }
        Err(StoreError::Raced.into())
    }

    async fn declared_devices(
        &self,
        fleet: &Fleet,
        ids: Vec<DeviceId>,
    ) -> Result<BTreeMap<DeviceId, DeclaredDevice>, Refusal> {
        let mut declared = BTreeMap::new();
        for some in ids.chunks(5000) {
            let filter =
                DeviceFilter { device_ids: some.iter().cloned().collect(), ..DeviceFilter::default() };
            let found = self.0.store.devices(fleet, &filter, &DeviceId::default(), some.len()).await?;
            declared.extend(
                found.into_iter().map(|(id, it)| (id, DeclaredDevice { labels: it.labels, wake: it.wake })),
            );
        }
        Ok(declared)
    }
}
