//! From texts to descriptors. An import is found in the bundle or among the built-in files, and
//! nowhere else.

use std::collections::{BTreeSet, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::prost::{Message, encoding};
use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{DescriptorPool, FileDescriptor, Kind, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{known, limits, printer};
use crate::errors::Invalid;
use crate::text::without_mark;
use crate::{Bundle, MAX_SCHEMA_BYTES};

/// The pool looks for each fault among all places in the text. With more places than this, a refusal
/// names no line.
const MAX_PLACES: usize = 20_000;

/// The name that Confluent gives to a schema's own file.
const ROOT_NAME: &str = "default";

/// The schema's file, and its `.proto` text.
pub(super) fn load(bundle: &Bundle) -> Result<(FileDescriptor, String), Invalid> {
    let mut files = Files::default();
    for import in &bundle.imports {
        // Clients register Google's files too, in whichever version they carry.
        if GoogleFileResolver::new().open_file(&import.name).is_err() {
            files
                .add(&import.name, &import.text, Role::Import)
                .map_err(|it| it.in_import(&import.name))?;
        }
    }
    let mut name = ROOT_NAME.to_owned();
    while files.pool.get_file_by_name(&name).is_some() {
        name.push('_');
    }
    let text = files.add(&name, &bundle.text, Role::Root)?;
    files.pool.all_messages().filter(MessageDescriptor::is_map_entry).try_for_each(check_entry)?;
    Ok((files.pool.get_file_by_name(&name).expect("it has just been added"), text))
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    Import,
}

#[derive(Default)]
struct Files {
    pool: DescriptorPool,
    /// What each file passes on by `import public`, by place in the pool. The pool itself is told of
    /// plain imports only: it misses the second step of a chain, and takes exponential time on a web.
    passed_on: HashMap<String, BTreeSet<usize>>,
}

impl Files {
    fn add(&mut self, name: &str, text: &str, role: Role) -> Result<String, Invalid> {
        let text = without_mark(text);
        if text.trim().is_empty() {
            return Err(Invalid::new("it is empty"));
        }
        // No `.proto` text is base64: it has a semicolon or a brace.
        let text = match BASE64_STANDARD.decode(text.split_ascii_whitespace().collect::<String>()) {
            Ok(descriptor) => self.print_descriptor(name, descriptor)?,
            Err(_) => text.replace("\r\n", "\n"),
        };
        self.add_text(name, &text, role)?;
        Ok(text)
    }

    fn add_text(&mut self, name: &str, text: &str, role: Role) -> Result<(), Invalid> {
        limits::check_nesting(text)?;
        let parsed = File::from_source(name, text).map_err(|error| located(name, &error))?;
        let mut file = FileDescriptorProto::from(parsed);
        let indirect = self.prepare(&file)?;
        if role == Role::Import {
            let public = file.public_dependency.drain(..).map(|at| &file.dependency[at as usize]);
            self.passed_on.insert(name.to_owned(), self.reached_through(public));
        }
        file.dependency.extend(indirect);
        let lines = file.source_code_info.take();
        self.pool.add_file_descriptor_proto(file.clone()).map_err(|error| {
            // Places in the text would double what a schema keeps, so only a refusal gets them.
            file.source_code_info = lines.filter(|it| it.location.len() <= MAX_PLACES);
            located(name, &self.pool.clone().add_file_descriptor_proto(file).err().unwrap_or(error))
        })
    }

    /// The printed text is then compiled as any other, so what is served is what is enforced.
    fn print_descriptor(&mut self, name: &str, mut descriptor: Vec<u8>) -> Result<String, Invalid> {
        let file = FileDescriptorProto::decode(descriptor.as_slice())
            .map_err(|_| Invalid::new("it is neither .proto text nor a descriptor in base64"))?;
        // Field 1 is the file's name, and its last value counts. Field 3 lists the imports.
        encoding::string::encode(1, &name.to_owned(), &mut descriptor);
        encoding::string::encode_repeated(3, &self.prepare(&file)?, &mut descriptor);
        let mut pool = self.pool.clone();
        pool.decode_file_descriptor_proto(descriptor.as_slice()).map_err(Invalid::new)?;
        let text = printer::print(&pool.get_file_by_name(name).expect("it has just been added"));
        if text.len() > MAX_SCHEMA_BYTES { Err(Invalid::too_long()) } else { Ok(text) }
    }

    /// Adds the built-in files that `file` imports, and returns those that its imports pass on.
    fn prepare(&mut self, file: &FileDescriptorProto) -> Result<Vec<String>, Invalid> {
        limits::check_sizes(file)?;
        let mut direct = BTreeSet::new();
        for name in &file.dependency {
            if !direct.insert(name.as_str()) {
                return Err(Invalid::new(format!("it imports {name} twice")));
            }
            if self.pool.get_file_by_name(name).is_none() {
                self.add_built_in(name)?;
            }
        }
        let reached = self.reached_through(file.dependency.iter());
        let files = self.pool.files().filter(|it| reached.contains(&it.index()));
        Ok(files.filter(|it| !direct.contains(it.name())).map(|it| it.name().to_owned()).collect())
    }

    fn reached_through<'a>(&self, imports: impl Iterator<Item = &'a String>) -> BTreeSet<usize> {
        let mut reached = BTreeSet::new();
        for name in imports {
            reached.extend(self.pool.get_file_by_name(name).map(|file| file.index()));
            reached.extend(self.passed_on.get(name).into_iter().flatten());
        }
        reached
    }

    fn add_built_in(&mut self, name: &str) -> Result<(), Invalid> {
        match (known::text(name), GoogleFileResolver::new().open_file(name)) {
            (Some(text), _) => self.add_text(name, &text, Role::Import),
            (_, Ok(file)) => {
                let file = FileDescriptorProto { source_code_info: None, ..file.into() };
                self.prepare(&file)?;
                self.pool.add_file_descriptor_proto(file).map_err(Invalid::new)
            }
            (_, Err(_)) => {
                Err(Invalid::new(format!("it imports {name}, which is not among its references")))
            }
        }
    }
}

/// Confluent's Java client spells a map's entry out, so `map_entry` may stand on any message.
fn check_entry(entry: MessageDescriptor) -> Result<(), Invalid> {
    let single = |number| entry.get_field(number).filter(|it| !it.is_list() && !it.is_map());
    let key = single(1).map(|key| key.kind()).filter(|kind| {
        !matches!(kind, Kind::Float | Kind::Double | Kind::Bytes | Kind::Message(_) | Kind::Enum(_))
    });
    if key.is_none() || single(2).is_none() || entry.fields().len() != 2 {
        return Err(Invalid::new(format!("{} is not a map's key and value", entry.full_name())));
    }
    Ok(())
}

/// The debugging form of these errors is the one with a line and a column.
fn located(file: &str, error: &dyn std::fmt::Debug) -> Invalid {
    // protox has the same words for both.
    let error =
        format!("{error:?}").replace("invalid group name", "invalid group name or import path");
    match error.strip_prefix(file).and_then(|rest| rest.strip_prefix(':')) {
        Some(rest) if rest.starts_with(char::is_numeric) => Invalid::new(format!("line {rest}")),
        rest => Invalid::new(rest.unwrap_or(&error).trim_start()),
    }
}
