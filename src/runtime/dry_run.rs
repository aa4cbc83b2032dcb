//! Has the engine plan for the live tables, to see what a start would refuse and warn of.

use std::rc::Rc;
use std::sync::Arc;

use super::source::{MysqlSource, server_info};
use crate::config::Pipeline;
use crate::engine::{
    self, Bounds, EXCLUDE, EngineStep, Input, Next, Note, Now, Order, RunSettings,
};
use crate::format::RegistrySchema;
use crate::hiding::Stored;
use crate::model::{Cause, Fault, Table, TableName};
use crate::mysql::{Findings, Inspector, Reading, Scanner, Server, SpoolSettings};
use crate::schema::{Catalog, Entry};

pub(crate) struct DryRun {
    /// Every table that the account can see.
    pub visible: Vec<TableName>,
    /// The captured ones that can be read, each with its topic.
    pub captured: Vec<(Arc<Table>, String)>,
    /// Of the keys and values of each of those topics.
    pub schemas: Vec<(String, [Option<RegistrySchema>; 2])>,
    pub findings: Findings,
    pub inspector: Inspector,
}

/// Reads no log and writes nothing, so it works on a server that a start would refuse.
pub(crate) async fn dry_run(
    config: &Pipeline,
    server: &Server,
    hidden: Stored,
) -> Result<DryRun, Fault> {
    let mut scanner = Scanner::open(server, SpoolSettings::of(config)).await?;
    let visible = scanner.tables().await?;
    scanner.close().await;
    let connection = server.connect().await?;
    let mut inspector =
        Inspector::new(server.clone(), connection, SpoolSettings::of(config)).await?;
    let (mut catalog, mut findings) = (Catalog::new(server.dialect()), Findings::default());
    let ignores_case = server.dialect().ignores_case();
    let exists = |name: &TableName| visible.contains(name);
    for name in visible.iter().filter(|it| config.capture.filter.captures(it, ignores_case, exists))
    {
        match definition(&mut inspector, name).await {
            Ok(entry) => entry.into_iter().for_each(|entry| catalog.set(name.clone(), entry)),
            Err(fault) if fault.cause == Cause::Refused => findings.refusals.push(fault),
            Err(fault) => return Err(fault),
        }
    }
    let settings = Rc::new(RunSettings::new(config.clone(), Bounds::default()));
    let mut engine = engine::dry_run(&settings, server_info(&inspector), catalog, hidden);
    let (metrics, mut input) = (Arc::default(), Input::Begin);
    let mut source = MysqlSource::new(config, &metrics, Reading::Aside);
    source.inspector = Some(inspector);
    let (captured, refusals, schemas) = loop {
        let EngineStep { orders, next } = engine.step(input, Now::default());
        for order in orders {
            let Order::Note(Note::Warning { fault, .. }) = order else { continue };
            findings.warnings.push(fault);
        }
        input = match next {
            Next::Source(question) => Input::Answer(Box::pin(source.answer(question)).await),
            Next::End(planned) => break planned?,
            Next::Sink(_) | Next::Wait(_) | Next::Encoded(_) => {
                unreachable!("a dry run asks only the source")
            }
        };
    };
    let mut inspector = source.inspector.expect("it was put there above");
    findings.refusals.extend(refusals);
    findings.warnings.extend(inspector.grants(&config.capture.filter).await?.warnings);
    Ok(DryRun { visible, captured, schemas, findings, inspector })
}

async fn definition(inspector: &mut Inspector, name: &TableName) -> Result<Option<Entry>, Fault> {
    inspector.try_selecting(name).await?;
    match inspector.read_table(name, false).await? {
        Some(Entry::Unknown { reason }) => Err(Fault::refused(
            format!("the definition of {name} cannot be read: {reason}"),
            EXCLUDE,
        )),
        entry => Ok(entry),
    }
}
