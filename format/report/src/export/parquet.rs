//! A folder of Parquet tables, partitioned as Hive does it: `TABLE/host=HOST/rank=RANK/PROCESS.parquet`.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;
use kerntap_analysis::Selection;
use kerntap_analysis::events::{ProcessEvents, events_by_process};
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{BoolType, ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::parser::parse_message_type;

use super::Progress;
use super::tables::{Export, TABLES, Type, Value};

/// A row group is held in memory: about 50 MB of launches.
const GROUP_ROWS: usize = 1 << 17;
const WRITER: &str = "kerntap export version";
/// The writer's name is among the last fields of a file's footer.
const TAIL_BYTES: u64 = 1024;
/// What Hive, Spark and DuckDB read as null.
const UNKNOWN: &str = "__HIVE_DEFAULT_PARTITION__";
/// Escaped, it still fits in a file's name.
const MAX_HOST_BYTES: usize = 80;

/// Into a folder that exists.
pub fn write(selection: &Selection, folder: &Path, progress: Progress) -> io::Result<()> {
    for one in selection.by_process() {
        for process_events in events_by_process(&one) {
            let (partition, identity) = (partition(&process_events), process_events.identity());
            let leading = [Value::Text(&identity), Value::Integer(process_events.process.pid.into())];
            for table in TABLES {
                let folder = folder.join(table.name).join(&partition);
                fs::create_dir_all(&folder)?;
                let file = File::create_new(folder.join(format!("{identity}.parquet"))).map_err(|error| {
                    let twice = format!(
                        "process {} appears in the traces twice\ntry: passing each trace only once",
                        process_events.process.pid
                    );
                    if error.kind() == io::ErrorKind::AlreadyExists { io::Error::other(twice) } else { error }
                })?;
                write_table(table, &one, &leading, file, progress)?;
            }
        }
    }
    Ok(())
}

/// Whether kerntap wrote the file in this format.
pub fn is_export(path: &Path) -> bool {
    let mut tail = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL_BYTES)))?;
        file.read_to_end(&mut tail)
    });
    read.is_ok() && tail.ends_with(b"PAR1") && tail.windows(WRITER.len()).any(|bytes| bytes == WRITER.as_bytes())
}

fn partition(process_events: &ProcessEvents) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"-_.".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let host = &process_events.process.host;
    let host: String = host[..host.floor_char_boundary(MAX_HOST_BYTES)].bytes().map(escape).collect();
    let rank = process_events.process.rank.map_or(UNKNOWN.to_owned(), |rank| rank.to_string());
    format!("host={}/rank={rank}", if host.is_empty() { UNKNOWN } else { &host })
}

fn write_table(table: &Export, one: &Selection, leading: &[Value], file: File, progress: Progress) -> io::Result<()> {
    let keys = Vec::from_iter([("process", Type::Text), ("pid", Type::Integer)].into_iter().chain(table.columns()));
    let mut writer = open(&keys, file).map_err(plain)?;
    let mut columns: Vec<_> = keys.iter().map(|(_, kind)| Column::new(*kind)).collect();
    let mut rows = 0;
    table.each_row(one, |values| {
        columns.iter_mut().zip(leading.iter().chain(values)).try_for_each(|(column, value)| column.push(value))?;
        rows += 1;
        if rows % GROUP_ROWS == 0 {
            write_group(&mut writer, &mut columns).map_err(plain)?;
        }
        progress()
    })?;
    if rows % GROUP_ROWS != 0 {
        write_group(&mut writer, &mut columns).map_err(plain)?;
    }
    writer.close().map(drop).map_err(plain)
}

fn open(keys: &[(&str, Type)], file: File) -> Result<SerializedFileWriter<File>> {
    let fields = keys.iter().map(|(key, kind)| match kind {
        Type::Integer => format!("optional int64 {key};"),
        Type::Real => format!("optional double {key};"),
        Type::Bool => format!("optional boolean {key};"),
        Type::Text => format!("optional binary {key} (STRING);"),
        Type::Sides => format!("optional group {key} (LIST) {{ repeated group list {{ required int64 element; }} }}"),
    });
    let schema = parse_message_type(&format!("message kerntap {{ {} }}", fields.collect::<String>()))?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_created_by(format!("{WRITER} {}", env!("CARGO_PKG_VERSION")));
    SerializedFileWriter::new(file, Arc::new(schema), Arc::new(properties.build()))
}

fn write_group(writer: &mut SerializedFileWriter<File>, columns: &mut [Column]) -> Result<()> {
    let mut group = writer.next_row_group()?;
    for column in columns {
        let mut writer = group.next_column()?.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
        std::mem::replace(column, Column::new(column.kind)).write(&mut writer)?;
        writer.close()?;
    }
    group.close().map(drop)
}

/// The system's own error, such as a full disk, if that is what it was.
fn plain(error: ParquetError) -> io::Error {
    match error {
        ParquetError::External(error) => error.downcast().map_or_else(io::Error::other, |error| *error),
        error => io::Error::other(error),
    }
}

/// One column of the row group that is being gathered. Only the list of its own type has values.
struct Column {
    kind: Type,
    /// For each value, how much of its path is there: 0 for null.
    definitions: Vec<i16>,
    /// For each value of a list, 0 if it begins a row.
    repetitions: Vec<i16>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    bools: Vec<bool>,
    texts: Vec<ByteArray>,
    /// Equal texts share their bytes: a kernel's name may have thousands.
    known: HashMap<String, ByteArray>,
}

impl Column {
    fn new(kind: Type) -> Self {
        let (definitions, repetitions, integers, reals, bools, texts, known) = Default::default();
        Self { kind, definitions, repetitions, integers, reals, bools, texts, known }
    }

    fn push(&mut self, value: &Value) -> io::Result<()> {
        match (self.kind, value) {
            (_, Value::Null) => {
                self.definitions.push(0);
                if self.kind == Type::Sides {
                    self.repetitions.push(0);
                }
                return Ok(());
            }
            (Type::Sides, Value::Sides(sides)) => {
                self.integers.extend(sides);
                self.definitions.extend([2; 3]);
                self.repetitions.extend([0, 1, 1]);
                return Ok(());
            }
            (Type::Integer, Value::Integer(value)) => self.integers.push(*value),
            (Type::Real, Value::Real(value)) => self.reals.push(*value),
            (Type::Bool, Value::Bool(value)) => self.bools.push(*value),
            (Type::Text, Value::Text(text)) => self.texts.push(match self.known.get(*text) {
                Some(bytes) => bytes.clone(),
                None => self.known.entry((*text).to_owned()).or_insert((*text).into()).clone(),
            }),
            _ => return Err(io::Error::other("a value is not of its column's type")),
        }
        self.definitions.push(1);
        Ok(())
    }

    fn write(self, writer: &mut SerializedColumnWriter) -> Result<usize> {
        let (levels, repetitions) = (Some(&self.definitions[..]), Some(&self.repetitions[..]));
        match self.kind {
            Type::Integer => writer.typed::<Int64Type>().write_batch(&self.integers, levels, None),
            Type::Sides => writer.typed::<Int64Type>().write_batch(&self.integers, levels, repetitions),
            Type::Real => writer.typed::<DoubleType>().write_batch(&self.reals, levels, None),
            Type::Bool => writer.typed::<BoolType>().write_batch(&self.bools, levels, None),
            Type::Text => writer.typed::<ByteArrayType>().write_batch(&self.texts, levels, None),
        }
    }
}
