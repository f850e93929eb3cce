//! The pool's bitmap: no free is lost to a search that clears the summary.

use std::sync::Arc;

use super::{BITS, Bitmap, Bits};
use crate::models::memory::METADATA;
use crate::models::{model, spawn};

#[test]
fn a_free_that_races_with_a_search_stays_in_the_summary() {
    // In the stale word, and in its neighbour.
    for second in [5, 6] {
        model(5, move || {
            // Three levels, with stale summary bits above word 2.
            let bitmap = Arc::new(Bitmap::new(METADATA, 8).unwrap());
            bitmap.put(Bits::one(4));
            bitmap.take(2, 1);
            let other = Arc::clone(&bitmap);
            let freeing = spawn(move || other.put(Bits::one(second)));
            bitmap.search(0);
            bitmap.search(0);
            freeing.join().unwrap();
            assert_eq!(bitmap.search(0), Some(second / BITS));
        });
    }
}

#[test]
fn a_free_that_races_with_two_searches_stays_in_the_summary() {
    for second in [5, 6] {
        model(2, move || {
            let bitmap = Arc::new(Bitmap::new(METADATA, 8).unwrap());
            bitmap.put(Bits::one(4));
            bitmap.take(2, 1);
            let searches = [Arc::clone(&bitmap), Arc::clone(&bitmap)];
            let searches = searches.map(|bitmap| spawn(move || bitmap.search(0)));
            bitmap.put(Bits::one(second));
            searches.into_iter().for_each(|search| _ = search.join().unwrap());
            assert_eq!(bitmap.search(0), Some(second / BITS));
        });
    }
}
