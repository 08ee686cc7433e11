//! Remembers the stored schemas that were compiled last.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use klamm_formats::{Bundle, Schema};
use klamm_metadata::StoredSchema;
use parking_lot::Mutex;

use crate::Fault;

/// Of their texts. Compiled, they take several times that.
const MAX_BYTES: usize = 16 << 20;
const ENTRY_BYTES: usize = 1024;

type Compiled = Result<Arc<Schema>, Fault>;

#[derive(Default)]
pub struct Compiler(Mutex<Memory>);

/// A stored schema is known by its address, which no other gets while `order` holds it. Its
/// references cannot change while it exists.
#[derive(Default)]
struct Memory {
    compiled: HashMap<usize, Compiled>,
    order: VecDeque<(Arc<StoredSchema>, usize)>,
    bytes: usize,
}

fn address(stored: &Arc<StoredSchema>) -> usize {
    Arc::as_ptr(stored).addr()
}

pub(crate) fn compile(bundle: &Bundle) -> Compiled {
    Schema::compile(bundle).map(Arc::new).map_err(|why| Fault::Invalid(why.to_string()))
}

impl Compiler {
    pub(crate) fn compiled(
        &self,
        stored: &Arc<StoredSchema>,
        bundle: impl FnOnce() -> Result<Bundle, Fault>,
    ) -> Compiled {
        if let Some(known) = self.0.lock().compiled.get(&address(stored)) {
            return known.clone();
        }
        let bundle = bundle()?;
        let imported: usize = bundle.imports.iter().map(|import| import.text.len()).sum();
        let (compiled, bytes) = (compile(&bundle), ENTRY_BYTES + stored.bytes() + imported);
        let mut memory = self.0.lock();
        if memory.compiled.insert(address(stored), compiled.clone()).is_none() {
            memory.order.push_back((stored.clone(), bytes));
            memory.bytes += bytes;
        }
        while memory.bytes > MAX_BYTES
            && let Some((oldest, bytes)) = memory.order.pop_front()
        {
            memory.compiled.remove(&address(&oldest));
            memory.bytes -= bytes;
        }
        compiled
    }
}
