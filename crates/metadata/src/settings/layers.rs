//! Which value of a setting is in force, and where it comes from.

use std::str::FromStr;

use super::{NodeSettings, Scope, Setting};
use crate::features::KAFKA_VERSION;
use crate::image::NO_OVERRIDES;
use crate::topic::STORAGE;
use crate::{BrokerOverrides, GroupName, Image, Overrides, TopicName};

/// The layers, strongest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A topic's or a group's.
    Own,
    /// A namespace's or a tenant's.
    Inherited,
    DynamicBroker,
    DynamicClusterDefault,
    Static,
    Default,
}

/// A value that one layer offers for a setting, under that layer's key for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Synonym<'a> {
    pub name: &'static str,
    pub value: &'a str,
    pub source: Source,
    /// What to multiply by to get the setting's own unit.
    unit: i64,
}

#[derive(Clone, Debug)]
pub struct Described<'a> {
    pub setting: &'static Setting,
    pub value: Option<String>,
    pub source: Source,
    /// Strongest first.
    pub synonyms: Vec<Synonym<'a>>,
}

/// One node's view of the settings that are not a topic's own.
#[derive(Clone, Copy)]
pub struct Layers<'a> {
    node: &'a NodeSettings,
    dynamic: &'a BrokerOverrides,
    pub(super) inherited: &'a Overrides,
}

impl<'a> Layers<'a> {
    pub fn new(node: &'a NodeSettings, image: &'a Image) -> Self {
        Self { node, dynamic: image.broker_overrides(), inherited: &NO_OVERRIDES }
    }

    /// With those of the topic's namespace and tenant.
    pub fn of_topic(node: &'a NodeSettings, image: &'a Image, topic: &TopicName) -> Self {
        let inherited = image.inherited(topic).map_or(&NO_OVERRIDES, |it| it);
        Self { inherited, ..Self::new(node, image) }
    }

    /// With those of the group's namespace and tenant.
    pub fn of_group(node: &'a NodeSettings, image: &'a Image, group: &GroupName) -> Self {
        let inherited =
            image.tenancy().space(&group.namespace).and_then(|it| it.inherited.as_deref());
        Self { inherited: inherited.unwrap_or(&NO_OVERRIDES), ..Self::new(node, image) }
    }

    /// Every setting of a topic or a group that has these overrides.
    pub fn describe(
        self,
        scope: Scope,
        overrides: &'a Overrides,
    ) -> impl Iterator<Item = Described<'a>> {
        let settings = Setting::all(scope);
        settings.filter(move |it| !it.hidden || self.chosen(it, overrides).next().is_some()).map(
            move |setting| {
                let value = self.own_or_inherited(setting, overrides);
                let inherited =
                    setting.broker_key.into_iter().flat_map(|key| self.reported(setting, key));
                Described::new(setting, value, self.chosen(setting, overrides).chain(inherited))
            },
        )
    }

    /// Every setting of this broker.
    pub fn describe_broker(self) -> impl Iterator<Item = Described<'a>> {
        Setting::all(Scope::Broker).map(move |setting| {
            let value = match setting.name {
                "node.id" | "broker.id" => Some(self.node.node_id.to_string()),
                "log.dirs" => Some(self.node.data_dir.display().to_string()),
                "inter.broker.protocol.version" => Some(KAFKA_VERSION.1.into()),
                key => self
                    .offers(setting)
                    .find(|offer| offer.name == key)
                    .map(|offer| offer.value.into()),
            };
            Described::new(setting, value, self.reported(setting, setting.name))
        })
    }

    /// The defaults that were set for the whole cluster at run time.
    pub fn describe_cluster(self) -> impl Iterator<Item = Described<'a>> {
        self.dynamic.of(None).iter().filter_map(move |(key, value)| {
            let setting = Setting::find(Scope::Broker, key)?;
            let synonyms = self.reported(setting, setting.name);
            let synonyms =
                synonyms.filter(|synonym| synonym.source == Source::DynamicClusterDefault);
            Some(Described::new(setting, Some(value.clone()), synonyms))
        })
    }

    /// For a key that has a default.
    pub(super) fn broker_value<T: FromStr>(self, key: &str) -> T {
        let setting = Setting::find(Scope::Broker, key).expect("the key is in the registry");
        let value = self.offers(setting).next().and_then(|offer| offer.value.parse().ok());
        value.expect("the value was checked against its kind")
    }

    pub(super) fn own_or_inherited(
        self,
        setting: &'static Setting,
        overrides: &'a Overrides,
    ) -> Option<String> {
        let inherited = || setting.broker_key.and_then(|_| self.offers(setting).next());
        match self.chosen(setting, overrides).next().or_else(inherited) {
            Some(offer) => Some(offer.in_own_unit()),
            None => setting.default.map(str::to_owned),
        }
    }

    /// What the layers above the brokers' have for the setting, strongest first.
    fn chosen(
        self,
        setting: &'static Setting,
        overrides: &'a Overrides,
    ) -> impl Iterator<Item = Synonym<'a>> {
        // `klamm.storage` is inherited once, when the topic is created.
        let inherited = if setting.name == STORAGE { &NO_OVERRIDES } else { self.inherited };
        let layers = [(Source::Own, overrides), (Source::Inherited, inherited)];
        layers.into_iter().filter_map(|(source, values)| {
            Some(Synonym { name: setting.name, value: values.get(setting.name)?, source, unit: 1 })
        })
    }

    /// Kafka's list of synonyms starts where `key` itself first has a value.
    fn reported(
        self,
        setting: &'static Setting,
        key: &'static str,
    ) -> impl Iterator<Item = Synonym<'a>> {
        self.offers(setting).skip_while(move |offer| offer.name != key)
    }

    /// What each broker layer has for the setting or its synonyms, strongest first.
    fn offers(self, setting: &'static Setting) -> impl Iterator<Item = Synonym<'a>> {
        let layers = [
            (Source::DynamicBroker, Some(self.dynamic.of(Some(self.node.node_id)))),
            (Source::DynamicClusterDefault, Some(self.dynamic.of(None))),
            (Source::Static, Some(&self.node.given)),
            (Source::Default, None),
        ];
        layers.into_iter().flat_map(move |(source, values)| {
            let main = (setting.broker_key.unwrap_or(setting.name), 1);
            let coarser = setting.coarser.iter().map(|key| (key.name, key.unit_ms));
            [main].into_iter().chain(coarser).filter_map(move |(name, unit)| {
                let value = match values {
                    Some(values) => values.get(name)?,
                    None => Setting::find(Scope::Broker, name)?.default?,
                };
                Some(Synonym { name, value, source, unit })
            })
        })
    }
}

impl Synonym<'_> {
    fn in_own_unit(self) -> String {
        match self.value.parse::<i64>() {
            // -1 means "no limit" in any unit.
            Ok(number) if number > 0 => number.saturating_mul(self.unit).to_string(),
            _ => self.value.to_owned(),
        }
    }
}

impl<'a> Described<'a> {
    fn new(
        setting: &'static Setting,
        value: Option<String>,
        synonyms: impl Iterator<Item = Synonym<'a>>,
    ) -> Self {
        let synonyms: Vec<_> = synonyms.collect();
        let source = synonyms.first().map_or(Source::Default, |strongest| strongest.source);
        Self { setting, value, source, synonyms }
    }
}
