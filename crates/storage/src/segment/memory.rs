//! What a memory log's segment has in place of a file. It goes with its last reader.

use std::io::{self, IoSlice};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};

use crate::disk::DiskFile;

const PAGE_BYTES: usize = 8 << 10;

type Page = Vec<u8>;

/// The pages of segments that have gone. The allocator would keep each for the thread that first had
/// it, and appends run on many, so the process would grow to several times what the rings hold.
#[derive(Default)]
pub(super) struct SparePages(Mutex<Spare>);

#[derive(Default)]
struct Spare {
    pages: Vec<Page>,
    /// How many have lain unused since the last tidying.
    idle: usize,
}

impl SparePages {
    fn take(&self) -> Page {
        let mut spare = self.0.lock();
        let page = spare.pages.pop();
        spare.idle = spare.idle.min(spare.pages.len());
        page.unwrap_or_else(|| Page::with_capacity(PAGE_BYTES))
    }

    /// Frees those that nobody has needed since the last call.
    pub(super) fn free_idle(&self) {
        let Spare { pages, idle } = &mut *self.0.lock();
        pages.drain(..*idle);
        pages.shrink_to_fit();
        *idle = pages.len();
    }
}

pub(super) struct MemoryFile {
    /// All but the last are full. The first is no spare one, and grows, since most files are small.
    pages: RwLock<Vec<Page>>,
    spare: Arc<SparePages>,
}

impl MemoryFile {
    pub(super) fn new(spare: &Arc<SparePages>) -> Self {
        Self { pages: RwLock::new(vec![Page::new()]), spare: Arc::clone(spare) }
    }
}

impl Drop for MemoryFile {
    fn drop(&mut self) {
        let pages = self.pages.get_mut();
        pages.iter_mut().for_each(Page::clear);
        self.spare.0.lock().pages.extend(pages.drain(1..));
    }
}

fn size_of_all(pages: &[Page]) -> u64 {
    pages.last().map_or(0, |last| (pages.len() - 1) * PAGE_BYTES + last.len()) as u64
}

/// A segment is only ever written at its end, and such a write cannot fail.
impl DiskFile for MemoryFile {
    fn size(&self) -> io::Result<u64> {
        Ok(size_of_all(&self.pages.read()))
    }

    fn read_exact_at(&self, buffer: &mut [u8], at: u64) -> io::Result<()> {
        let (pages, mut at, mut rest) = (self.pages.read(), at as usize, buffer);
        while !rest.is_empty() {
            let page = pages.get(at / PAGE_BYTES).and_then(|page| page.get(at % PAGE_BYTES..));
            let page = page.filter(|it| !it.is_empty()).ok_or(io::ErrorKind::UnexpectedEof)?;
            at += io::Write::write(&mut rest, page)?;
        }
        Ok(())
    }

    fn write_all_at(&self, parts: &mut [IoSlice<'_>], at: u64) -> io::Result<()> {
        let mut pages = self.pages.write();
        if at != size_of_all(&pages) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        for mut rest in parts.iter().map(|part| &part[..]) {
            while !rest.is_empty() {
                match pages.last_mut().filter(|last| last.len() < PAGE_BYTES) {
                    Some(last) => {
                        let (fitting, later) =
                            rest.split_at(rest.len().min(PAGE_BYTES - last.len()));
                        last.extend_from_slice(fitting);
                        rest = later;
                    }
                    None => pages.push(self.spare.take()),
                }
            }
        }
        Ok(())
    }

    fn truncate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn allocate(&self, _size: u64) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    fn sync(&self) -> io::Result<()> {
        Ok(())
    }
}
