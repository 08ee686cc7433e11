//! A schema in a file.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use encoding_rs_io::DecodeReaderBytes;
use klamm_metadata::{SchemaFormat, SchemaReference};
use klamm_schema::{Draft, MAX_SCHEMA_BYTES, parse_name};

#[derive(Debug, clap::Args)]
pub(super) struct Source {
    /// - for standard input
    file: PathBuf,
    /// avro, json or protobuf [default: by the suffix .avsc, .json or .proto]
    #[arg(long = "type", value_name = "TYPE", value_parser = parse_name::<SchemaFormat>)]
    format: Option<SchemaFormat>,
    /// A schema that it uses under that name; may be repeated [default version: the latest]
    #[arg(long, value_name = "NAME=SUBJECT[:VERSION]", value_parser = reference)]
    reference: Vec<SchemaReference>,
}

impl Source {
    pub(super) fn read(self) -> anyhow::Result<Draft> {
        let suffix = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        let by_suffix = match suffix.to_str() {
            Some("avsc") => Some(SchemaFormat::Avro),
            Some("json") => Some(SchemaFormat::Json),
            Some("proto") => Some(SchemaFormat::Protobuf),
            _ => None,
        };
        let format =
            self.format.or(by_suffix).context("say with --type what kind of schema it is")?;
        let (failed, mut text) = (|| format!("cannot read {}", self.file.display()), String::new());
        let input: Box<dyn Read> = match self.file.as_os_str() == "-" {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(&self.file).with_context(failed)?),
        };
        let mut input = DecodeReaderBytes::new(input).take(MAX_SCHEMA_BYTES as u64 + 1);
        let read = input.read_to_string(&mut text);
        ensure!(input.limit() > 0, "a schema has at most {MAX_SCHEMA_BYTES} bytes");
        read.with_context(failed)?;
        let (schema_type, references) = (Some(format), Some(self.reference));
        Ok(Draft { schema: text.into(), schema_type, references, ..Draft::default() })
    }
}

fn reference(text: &str) -> Result<SchemaReference, &'static str> {
    let (name, target) =
        text.split_once('=').ok_or("write NAME=SUBJECT or NAME=SUBJECT:VERSION")?;
    let numbered =
        target.rsplit_once(':').and_then(|(it, number)| Some((it, number.parse().ok()?)));
    let (subject, version) = numbered.unwrap_or((target, -1));
    Ok(SchemaReference { name: name.into(), subject: subject.into(), version })
}
