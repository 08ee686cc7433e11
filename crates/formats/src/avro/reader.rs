//! The walk over a payload. A check allocates nothing, and takes time in line with the bytes.

use super::{Avro, MAX_DEPTH, Record, Type, TypeId};
use crate::cursor::{Cursor, check_utf8, utf8};
use crate::errors::Fault;
use crate::text::Line;

/// In all of a payload's arrays. The payload's length bounds the count of every other item.
const MAX_EMPTY_ITEMS: u64 = 1 << 20;

impl Avro {
    pub(crate) fn check(&self, body: &[u8]) -> Result<(), Fault> {
        self.read(body, Silence).map(drop)
    }

    pub(crate) fn decode(&self, body: &[u8]) -> Result<String, Fault> {
        self.read(body, Line::for_payload(body)).map(Line::finish)
    }

    fn read<O: Output>(&self, body: &[u8], output: O) -> Result<O, Fault> {
        let mut reader = Reader { types: &self.types, input: Cursor(body), output, empty_items: 0 };
        reader.value(self.root, 0)?;
        match reader.input.0.len() {
            0 => Ok(reader.output),
            1 => Err(Fault::new("is followed by a stray byte")),
            extra => Err(Fault::new(format!("is followed by {extra} stray bytes"))),
        }
    }
}

/// A type rather than a flag, so that a check is compiled without any printing in it.
trait Output {
    fn line(&mut self) -> Option<&mut Line>;

    #[inline]
    fn print(&mut self, print: impl FnOnce(&mut Line)) {
        self.line().map(print);
    }
}

struct Silence;

impl Output for Silence {
    #[inline]
    fn line(&mut self) -> Option<&mut Line> {
        None
    }
}

impl Output for Line {
    fn line(&mut self) -> Option<&mut Line> {
        Some(self)
    }
}

struct Reader<'a, O> {
    types: &'a [Type],
    input: Cursor<'a>,
    output: O,
    empty_items: u64,
}

impl<'a, O: Output> Reader<'a, O> {
    // A call for each field would cost more than reading it. Without optimization, though, inlining
    // only makes the frames large.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn value(&mut self, of: TypeId, depth: usize) -> Result<(), Fault> {
        let mut of = &self.types[of];
        if let Type::Union(branches) = of {
            of = &self.types[*self.choice(branches, "union branch")?];
        }
        match of {
            Type::Null => self.output.print(|line| line.value(())),
            Type::Boolean => match self.input.array()? {
                [byte @ (0 | 1)] => self.output.print(|line| line.value(byte == 1)),
                _ => return Err(Fault::new("is neither true nor false")),
            },
            Type::Int(range) => {
                let number = self.input.zigzag()?;
                if !range.contains(&number) {
                    return Err(out_of_range(number, *range.start(), *range.end()));
                }
                self.output.print(|line| line.value(number));
            }
            Type::Long => {
                let number = self.input.zigzag()?;
                self.output.print(|line| line.value(number));
            }
            Type::Float => {
                let number = f32::from_le_bytes(self.input.array()?);
                self.output.print(|line| line.real(number));
            }
            Type::Double => {
                let number = f64::from_le_bytes(self.input.array()?);
                self.output.print(|line| line.real(number));
            }
            Type::Bytes => {
                let bytes = self.sized()?;
                self.output.print(|line| line.bytes(bytes));
            }
            Type::Fixed(_, size) => {
                let bytes = self.input.take(*size)?;
                self.output.print(|line| line.bytes(bytes));
            }
            Type::String => match (self.sized()?, self.output.line()) {
                (bytes, Some(line)) => line.value(utf8(bytes)?),
                (bytes, None) => check_utf8(bytes)?,
            },
            Type::Enum(it) => {
                let symbol = self.choice(&it.symbols, "enum symbol")?;
                self.output.print(|line| line.value(symbol));
            }
            _ if depth == MAX_DEPTH => return Err(Fault::too_deep(MAX_DEPTH)),
            Type::Record(record) => self.record(record, depth + 1)?,
            Type::Array(items) => self.array(*items, depth + 1)?,
            Type::Map(values) => self.map(*values, depth + 1)?,
            Type::Union(_) => unreachable!("the parser lets no union hold another"),
        }
        Ok(())
    }

    fn record(&mut self, record: &Record, depth: usize) -> Result<(), Fault> {
        if self.output.line().is_none() {
            for &(position, of) in &record.occupied {
                self.value(of, depth).map_err(|it| it.in_field(&record.fields[position].name))?;
            }
            return Ok(());
        }
        self.output.print(|line| line.mark(b'{'));
        for field in &record.fields {
            self.output.line().map_or(Ok(()), |line| line.key(&field.name))?;
            self.value(field.of, depth).map_err(|fault| fault.in_field(&field.name))?;
        }
        self.output.print(|line| line.mark(b'}'));
        Ok(())
    }

    fn array(&mut self, items: TypeId, depth: usize) -> Result<(), Fault> {
        let are_empty = self.types[items].is_empty();
        self.output.print(|line| line.mark(b'['));
        let mut read = 0;
        while let Some(block) = self.block(are_empty)? {
            if !are_empty || self.output.line().is_some() {
                for index in read..read + block.count {
                    self.output.line().map_or(Ok(()), Line::item)?;
                    self.value(items, depth).map_err(|fault| fault.in_item(index))?;
                }
            }
            read += block.count;
            block.finish(&self.input)?;
        }
        self.output.print(|line| line.mark(b']'));
        Ok(())
    }

    fn map(&mut self, values: TypeId, depth: usize) -> Result<(), Fault> {
        self.output.print(|line| line.mark(b'{'));
        while let Some(block) = self.block(false)? {
            for _ in 0..block.count {
                let key = str::from_utf8(self.sized()?)
                    .map_err(|_| Fault::new("has a key that is not valid UTF-8"))?;
                self.output.line().map_or(Ok(()), |line| line.key(key))?;
                self.value(values, depth).map_err(|fault| fault.in_field(key))?;
            }
            block.finish(&self.input)?;
        }
        self.output.print(|line| line.mark(b'}'));
        Ok(())
    }

    fn block(&mut self, of_empty_items: bool) -> Result<Option<Block>, Fault> {
        let signed = self.input.zigzag()?;
        let count = signed.unsigned_abs();
        let size = if signed < 0 { Some(self.input.zigzag()?) } else { None };
        let left = self.input.0.len();
        if of_empty_items {
            self.empty_items += count;
            if self.empty_items > MAX_EMPTY_ITEMS {
                return Err(Fault::new(format!("has more than {MAX_EMPTY_ITEMS} empty items")));
            }
        } else if count > left as u64 {
            return Err(Fault::new(format!("claims {count} items in {left} bytes")));
        }
        Ok((count > 0).then_some(Block { count, size, left }))
    }

    #[inline]
    fn sized(&mut self) -> Result<&'a [u8], Fault> {
        let length = u64::try_from(self.input.zigzag()?);
        self.input.take(length.map_err(|_| Fault::new("has a negative length"))?)
    }

    #[inline]
    fn choice<'t, T>(&mut self, among: &'t [T], what: &str) -> Result<&'t T, Fault> {
        let index = self.input.zigzag()?;
        let chosen = usize::try_from(index).ok().and_then(|index| among.get(index));
        chosen.ok_or_else(|| no_such(what, index, among.len()))
    }
}

/// A run of an array's or a map's items.
struct Block {
    count: u64,
    /// In bytes, if the writer gave it. A consumer may skip by it, so it has to be true.
    size: Option<i64>,
    /// The payload's bytes from the first item on.
    left: usize,
}

impl Block {
    fn finish(&self, input: &Cursor<'_>) -> Result<(), Fault> {
        let taken = self.left - input.0.len();
        match self.size {
            Some(size) if usize::try_from(size) != Ok(taken) => {
                Err(Fault::new(format!("has a block of {taken} bytes that claims {size}")))
            }
            _ => Ok(()),
        }
    }
}

#[cold]
fn out_of_range(number: i64, least: i64, most: i64) -> Fault {
    Fault::new(format!("must be an integer from {least} to {most}, not {number}"))
}

#[cold]
fn no_such(what: &str, index: i64, count: usize) -> Fault {
    Fault::new(format!("has {what} {index}, but the schema has only {count}"))
}
