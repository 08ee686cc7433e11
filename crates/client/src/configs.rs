//! Reads topics' settings.

use klamm_protocol::config_resource;
use klamm_protocol::messages::DescribeConfigsRequest;
use klamm_protocol::messages::describe_configs_request::DescribeConfigsResource;

use crate::{ClientError, Connection, check};

const DEFAULT_CONFIG: i8 = 5;
/// The source of a setting that was made on the topic itself.
const DYNAMIC_TOPIC_CONFIG: i8 = 1;
/// What version 0 of the API makes of that.
const NOT_THE_DEFAULT: i8 = -1;

#[derive(Clone, Debug)]
pub struct Config {
    pub name: String,
    /// `None` if it is unset or secret.
    pub value: Option<String>,
    /// It was set on the topic itself.
    pub is_own: bool,
    /// It was set neither there nor on a broker.
    pub is_default: bool,
}

impl Connection {
    /// A result for each topic, in order.
    pub async fn topic_configs(
        &self,
        topics: &[&str],
    ) -> Result<Vec<Result<Vec<Config>, ClientError>>, ClientError> {
        let resource = |name: &&str| {
            DescribeConfigsResource::default()
                .with_resource_type(config_resource::TOPIC)
                .with_resource_name(name.to_string().into())
                .with_configuration_keys(None)
        };
        let resources = topics.iter().map(resource).collect();
        let results =
            self.call(&DescribeConfigsRequest::default().with_resources(resources)).await?;
        let read = |name: &&str| {
            let found = results.results.iter().find(|it| it.resource_name.as_str() == *name);
            let found = found.ok_or_else(|| self.bad_reply("it left out a topic's settings"))?;
            check(format_args!("topic {name:?}"), found.error_code, found.error_message.as_ref())?;
            let configs = found.configs.iter().map(|it| Config {
                name: it.name.to_string(),
                value: it.value.as_deref().map(str::to_owned),
                is_own: matches!(it.config_source, DYNAMIC_TOPIC_CONFIG | NOT_THE_DEFAULT),
                is_default: it.config_source == DEFAULT_CONFIG,
            });
            Ok(configs.collect())
        };
        Ok(topics.iter().map(read).collect())
    }
}
