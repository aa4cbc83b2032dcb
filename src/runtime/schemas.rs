//! Gets the ids that records begin with, without holding up the pipeline's thread.

use std::sync::Arc;

use crate::config::Pipeline;
use crate::format::RegistrySchema;
use crate::model::Fault;
use crate::registry::{Registry, Version};
use crate::threads::unblock;

/// Of the schemas of a topic's keys and values. The registry is opened when it is first needed.
pub(super) async fn schema_ids(
    config: &Pipeline,
    registry: &mut Option<Arc<Registry>>,
    topic: &str,
    schemas: [Option<RegistrySchema>; 2],
) -> Result<[u32; 2], Fault> {
    let mut ids = [0; 2];
    let Some(settings) = &config.registry else { return Ok(ids) };
    let registry = match registry {
        Some(registry) => registry,
        none => none.insert(Arc::new(Registry::open(settings)?)),
    };
    for ((id, is_key), schema) in ids.iter_mut().zip([true, false]).zip(schemas) {
        let Some(schema) = schema else { continue };
        let (version, registry) =
            (Version::new(settings, topic, is_key, schema), Arc::clone(registry));
        *id = match registry.remembered(&version) {
            Some(id) => id,
            None => unblock(move || registry.register(&version)).await?,
        };
    }
    Ok(ids)
}
