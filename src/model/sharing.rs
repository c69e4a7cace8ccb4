//! Lets rows share equal values. A million runs of one agent have the same terms, and need one copy of them.

use std::any::Any;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use serde::{Deserialize, Deserializer};

const RECENT_VALUES: usize = 1024;

thread_local! {
    static RECENT: RefCell<Vec<Option<Arc<dyn Any + Send + Sync>>>> = RefCell::new(vec![None; RECENT_VALUES]);
}

/// An earlier copy of the value if one is still remembered, else a new one.
pub fn share<T: Any + Eq + Hash + Send + Sync>(value: T) -> Arc<T> {
    let place = foldhash::fast::FixedState::default().hash_one(&value) as usize % RECENT_VALUES;
    RECENT.with_borrow_mut(|recent| {
        let earlier = recent[place].clone().and_then(|any| any.downcast::<T>().ok());
        earlier.filter(|earlier| **earlier == value).unwrap_or_else(|| {
            let fresh = Arc::new(value);
            recent[place] = Some(fresh.clone());
            fresh
        })
    })
}

/// For `deserialize_with`: what was shared before a checkpoint is shared after it.
pub fn shared<'de, D, T>(from: D) -> Result<Arc<T>, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Any + Eq + Hash + Send + Sync,
{
    T::deserialize(from).map(share)
}
