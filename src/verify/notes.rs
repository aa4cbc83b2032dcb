//! Says what explains a table's result, and what that result does not prove.

use super::audit::TableAudit;

use crate::config::{Pipeline, SnapshotMode};
use crate::model::counted;

pub(super) fn conclude(audit: &mut TableAudit, config: &Pipeline) {
    let snapshot =
        format!("`binwake snapshot {} {}`", config.arguments(), audit.spelling.argument());
    note_exposed(audit, &snapshot);
    note_repairs(audit);
    if audit.has_key_in_flight() {
        let text = "it was replaced, or its key was changed, after the pipeline's checkpoint, so no \
                    row was compared. Verify again when the pipeline has caught up";
        return audit.report.note("key_in_flight", text);
    }
    if audit.was_truncated {
        let text = "it was truncated after the pipeline's checkpoint, so no row was compared. Verify \
                    again when the pipeline has caught up";
        return audit.report.note("truncate_in_flight", text);
    }
    note_in_flight(audit);
    note_former_keys(audit);
    note_uncompared(audit, &snapshot);
    note_missing(audit, config, &snapshot);
    note_settings(audit);
    note_other_writers(audit);
    note_oddities(audit);
    audit.report.sort();
}

fn note_exposed(TableAudit { exposure, report, .. }: &mut TableAudit, snapshot: &str) {
    if report.exposed == 0 {
        return;
    }
    let text = format!(
        "topic {} still holds {} with values of {}, which [columns] hides. They stay until retention \
         or compaction removes them. To be rid of them now, stop the pipeline, delete the topic, \
         run {snapshot}, and start it",
        report.topic,
        counted(report.exposed, "record"),
        Vec::from_iter(exposure.fields.iter().map(String::as_str)).join(", "),
    );
    report.note("exposed", text);
}

fn note_repairs(TableAudit { stale, has_request, report, .. }: &mut TableAudit) {
    if let Some((cause, millis)) = *stale {
        let since = jiff::Timestamp::from_second((millis / 1000) as i64).unwrap_or_default();
        let text = format!(
            "it has been stale since {since} (cause: {cause}), and the pipeline has yet to finish \
             its repair"
        );
        report.note("stale", text);
    }
    if *has_request {
        report.note("repair", "the pipeline has yet to begin a repair that was requested earlier");
    }
}

fn note_in_flight(audit: &mut TableAudit) {
    let (about, reason) = if audit.awaits_cascade {
        ("cascade", "the pipeline has yet to read rows that a cascade may have changed")
    } else if audit.has_unlogged_change {
        (
            "unlogged_in_flight",
            "after the pipeline's checkpoint comes a change whose rows the log lacks",
        )
    } else if audit.has_counted_columns_in_flight() && audit.is_transformed {
        ("alter_in_flight", "its columns were changed after the pipeline's checkpoint")
    } else if audit.has_counted_columns_in_flight() {
        (
            "alter_in_flight",
            "it has no key, and its columns were changed after the pipeline's checkpoint",
        )
    } else {
        return;
    };
    let text = format!(
        "{reason}, so all rows that differ count as in flight. Verify again when the pipeline has \
         caught up"
    );
    audit.report.note(about, text);
}

fn note_former_keys(TableAudit { under_former_keys, report, .. }: &mut TableAudit) {
    if *under_former_keys > 0 {
        let text = format!(
            "the topic has {} under keys of other columns, or of another schema, than the table's \
             records have now. A repair deletes its own, and sends all rows under the present key",
            counted(*under_former_keys, "extra row")
        );
        report.note("key_changed", text);
    }
}

fn note_uncompared(audit: &mut TableAudit, snapshot: &str) {
    let is_unread = audit.has_unread_columns;
    let TableAudit { uncompared, layouts, key, report, .. } = audit;
    let columns = if key.is_empty() { &layouts.spared } else { &*uncompared };
    if columns.is_empty() {
        return;
    }
    let columns = columns.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    let rows = counted(report.partly_compared, "row");
    let text = match key.is_empty() {
        _ if is_unread => format!(
            "not compared, because an ALTER or [snapshot] has left them out of older records: {columns}. {snapshot} sends them"
        ),
        true => format!("not compared, because of an ALTER: {columns}"),
        false => format!(
            "not compared in {rows} last written before an ALTER: {columns}. {snapshot} writes them anew"
        ),
    };
    report.note("altered", text);
}

fn note_missing(audit: &mut TableAudit, config: &Pipeline, snapshot: &str) {
    let report = &mut audit.report;
    if audit.awaits_snapshot {
        let rows = counted(report.unread, "row");
        report.note(
            "snapshot",
            format!("its snapshot is unfinished, with {rows} yet to reach the topic"),
        );
    }
    if audit.left_out > 0 {
        let rows = counted(audit.left_out, "row");
        let text = format!(
            "the topic lacks {rows} that [snapshot] leaves out, which is no difference. {snapshot} sends them"
        );
        report.note("left_out", text);
    }
    if report.missing > 0 && config.snapshot.mode == SnapshotMode::Never {
        let text = format!(
            "[snapshot] mode = \"never\", so rows that have not changed since the pipeline began \
             were never sent. {snapshot} sends them"
        );
        report.note("no_snapshot", text);
    }
    match &audit.scanned {
        None if report.missing > 0 => {
            report.note("no_topic", format!("topic {} does not exist", report.topic));
        }
        Some(scanned) if scanned.dropped > 0 => {
            let text = format!(
                "retention has dropped up to {} of topic {}, and a row last written then is missing. \
                 cleanup.policy=compact keeps each row's last record",
                counted(scanned.dropped, "record"),
                report.topic
            );
            report.note("retention", text);
        }
        _ => {}
    }
}

fn note_settings(audit: &mut TableAudit) {
    if audit.keeps_deleted_rows {
        let text = format!(
            "the pipeline sends no deletes, so extra rows are no difference. The topic has {}",
            counted(audit.undeleted, "extra row")
        );
        audit.report.note("no_deletes", text);
    }
    if audit.has_rivals() {
        let text = "its keys are not marked as its own in a topic that other tables share. Each \
                    table was compared by itself, but where two have equal keys, consumers and \
                    compaction keep only the later row";
        audit.report.note("merged", text);
    }
    if audit.has_rivals() && audit.report.extra > 0 {
        let text = "a repair leaves each extra row whose key is also that of another table's row";
        audit.report.note("not_deleted", text);
    }
    if audit.kept > 0 {
        let text = format!(
            "[repair] keep_rows has kept {} that the table lacks, which is no difference",
            counted(audit.kept, "row")
        );
        audit.report.note("kept", text);
    }
}

fn note_other_writers(audit: &mut TableAudit) {
    let report = &mut audit.report;
    for (count, noun) in [(audit.others_rows, "row"), (audit.others_keyless, "record")] {
        if count > 0 {
            let text = format!(
                "passed over {} that another pipeline has written to topic {}",
                counted(count, noun),
                report.topic
            );
            report.note("other_writer", text);
        }
    }
    if audit.contested > 0 {
        let text = format!(
            "another pipeline also has a row under {} of these, where consumers see only the later \
             one. A repair leaves those. Give each pipeline its own [kafka] topic_prefix; [routing] \
             can then merge their topics with keys that differ",
            counted(audit.contested, "key")
        );
        report.note("shared_keys", text);
    }
    if audit.unattributed > 0 {
        let text = format!(
            "neither the producer nor a GTID shows that this pipeline wrote {}, so a repair leaves \
             what may be another writer's. If nothing else writes rows to topic {}, or only this \
             pipeline under an earlier identity, repair with --sole-writer",
            counted(audit.unattributed, "row"),
            report.topic
        );
        report.note("unknown_writer", text);
    }
}

fn note_oddities(audit: &mut TableAudit) {
    let report = &mut audit.report;
    if audit.scattered > 0 {
        let text = format!(
            "{} on several partitions, where consumers may see changes out of order; the newest \
             record was compared. Partitions were added, or another producer writes to the topic",
            counted(audit.scattered, "key")
        );
        report.note("partitions", text);
    }
    if audit.foreign > 0 && !audit.is_routed {
        let text = format!(
            "passed over {} of another table in topic {}. Where the two have equal keys, consumers \
             see only the later row. Give each table a topic of its own",
            counted(audit.foreign, "record"),
            report.topic
        );
        report.note("other_table", text);
    }
    if report.colliding > 0 {
        let text = format!(
            "read more than one row for {}, and compared only one. Unless DDL made verify read the \
             table twice, records cannot tell those rows apart, and consumers keep only one of \
             them. Choose a mode under [records] that does not round the key, or other key_columns",
            counted(report.colliding, "key")
        );
        report.note("same_key", text);
    }
    if audit.respelled > 0 {
        let text = format!(
            "accepted {} that Debezium wrote in its own spelling, or with a column's default for NULL",
            counted(audit.respelled, "row")
        );
        report.note("debezium", text);
    }
    if audit.unreadable > 0 {
        let records = counted(audit.unreadable, "record");
        report.note("unreadable", format!("passed over {records} with neither a key nor a change"));
    }
    if audit.key.is_empty() {
        report.note("keyless", "it has no key, so equal rows were counted, and none can be named");
    }
}
