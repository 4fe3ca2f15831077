//! kerntap's own tables. Each is a view, which spells out the texts and the process of a table of numbers.

use std::io;

use kerntap_analysis::Selection;
use kerntap_analysis::events::events_by_process;
use rusqlite::types::Value as Stored;
use rusqlite::{Connection, params_from_iter};

use super::database::{Error, Result, Strings, insert};
use crate::export::Progress;
use crate::export::tables::{Export, TABLES, Type, Value};

pub fn write(
    all: &Selection,
    global_pids: &[i64],
    database: &Connection,
    strings: &mut Strings,
    progress: Progress,
) -> Result<()> {
    database.execute_batch(
        "CREATE TABLE _kerntap_owners (globalPid INTEGER PRIMARY KEY, process TEXT, pid INTEGER, host TEXT, rank INTEGER)",
    )?;
    for (process_events, global_pid) in events_by_process(all).zip(global_pids) {
        let process = process_events.process;
        let host = Some(&process.host).filter(|host| !host.is_empty());
        let row = (global_pid, process_events.identity(), process.pid, host, process.rank);
        database.execute("INSERT INTO _kerntap_owners VALUES (?, ?, ?, ?, ?)", row)?;
    }
    TABLES.iter().try_for_each(|table| database.execute_batch(&definition(table)))?;
    for (one, global_pid) in all.by_process().zip(global_pids) {
        for table in TABLES {
            let keys: String = table.columns().map(|(key, _)| format!(", \"{key}\"")).collect();
            let mut rows = insert(database, &format!("_kerntap_{}", table.name), &format!("globalPid{keys}"))?;
            let mut add = |values: &[Value]| -> Result<()> {
                let values = values.iter().map(|value| stored(value, strings));
                let values = [Ok(Stored::Integer(*global_pid))].into_iter().chain(values);
                rows.execute(params_from_iter(values.collect::<Result<Vec<_>>>()?))?;
                Ok(progress()?)
            };
            table.each_row(&one, |values| -> io::Result<()> { add(values).map_err(|Error(error)| error) })?;
        }
    }
    Ok(())
}

fn definition(table: &Export) -> String {
    let (name, mut stored, mut shown) = (table.name, String::new(), String::new());
    for (key, kind) in table.columns() {
        stored += &format!(", \"{key}\" {}", if kind == Type::Real { "REAL" } else { "INTEGER" });
        shown += &match kind {
            Type::Text | Type::Sides => format!(", (SELECT value FROM StringIds WHERE id = t.\"{key}\") AS \"{key}\""),
            Type::Integer | Type::Real | Type::Bool => format!(", t.\"{key}\""),
        };
    }
    format!(
        "CREATE TABLE _kerntap_{name} (globalPid INTEGER{stored});
         CREATE VIEW kerntap_{name} AS SELECT process, pid, host, rank{shown}, globalPid
         FROM _kerntap_{name} AS t JOIN _kerntap_owners USING (globalPid)"
    )
}

fn stored(value: &Value, strings: &mut Strings) -> Result<Stored> {
    Ok(match value {
        Value::Null => Stored::Null,
        Value::Integer(value) => Stored::Integer(*value),
        Value::Real(value) => Stored::Real(*value),
        Value::Bool(value) => Stored::Integer((*value).into()),
        Value::Text(text) => Stored::Integer(strings.id(text)?),
        Value::Sides([x, y, z]) => Stored::Integer(strings.id(&format!("[{x},{y},{z}]"))?),
    })
}
