//! Remembers the stored schemas that were compiled last.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use klamm_formats::{Bundle, Schema};
use klamm_metadata::StoredSchema;
use parking_lot::Mutex;

use crate::Fault;

/// Of their texts. Compiled, they take several times that.
const MAX_BYTES: usize = 16 << 20;
/// Less, so that a request which is repeated gets further.
const BUDGET_BYTES: usize = MAX_BYTES / 2;
const ENTRY_BYTES: usize = 1024;

type Compiled = Result<Arc<Schema>, Fault>;

/// What one request may have compiled. A small schema that refers to a large one costs as much.
#[derive(Default)]
pub struct Budget {
    spent_bytes: usize,
}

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
        budget: &mut Budget,
        bundle: impl FnOnce() -> Result<Bundle, Fault>,
    ) -> Compiled {
        if let Some(known) = self.0.lock().compiled.get(&address(stored)) {
            return known.clone();
        }
        if budget.spent_bytes >= BUDGET_BYTES {
            return Err(Fault::TooMuch);
        }
        let bundle = bundle()?;
        let imported: usize = bundle.imports.iter().map(|import| import.text.len()).sum();
        let (compiled, bytes) = (compile(&bundle), ENTRY_BYTES + stored.bytes() + imported);
        budget.spent_bytes += bytes;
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
