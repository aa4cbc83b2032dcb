//! Plans for the live tables as a start would, to see what it would refuse and warn of.

use std::rc::Rc;
use std::sync::Arc;

use super::action::ServerInfo;
use super::columns::refuse_idle_patterns;
use super::context::Engine;
use super::plans::Plans;
use super::settings::RunSettings;

use crate::format::RegistrySchema;
use crate::hiding::Stored;
use crate::model::{Fault, Table};
use crate::schema::Catalog;

/// The captured tables that can be read, each with its topic, what is refused, and the
/// schemas that each topic needs.
type Planned = (Vec<(Arc<Table>, String)>, Vec<Fault>, Vec<(String, [Option<RegistrySchema>; 2])>);

/// Reads no log, and asks the sink nothing.
pub(crate) fn dry_run(
    settings: &Rc<RunSettings>,
    server: ServerInfo,
    catalog: Catalog,
    hidden: Stored,
) -> Engine<'static, Result<Planned, Fault>> {
    Engine::new(settings, async move |cx| {
        let mut plans = Plans::new(cx, server, catalog, hidden);
        let (mut captured, mut refusals) = (Vec::new(), refuse_idle_patterns(&mut plans).await?);
        for table in plans.captured_tables() {
            match plans.try_capture(&table).await {
                Ok(topic) => captured.push((table, topic)),
                Err(fault) => refusals.push(fault.within(format!("table {}", table.name))),
            }
        }
        plans.warn_of_idle_steps();
        let schemas = captured.iter().filter(|_| cx.config().registry.is_some()).filter_map(
            |(table, topic)| {
                Some((topic.clone(), plans.encoder(table).ok()?.registry_schemas().ok()?))
            },
        );
        let schemas = schemas.collect();
        Ok((captured, refusals, schemas))
    })
}
