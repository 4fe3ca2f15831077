//! A binary search for passes in which the answer seldom changes.

/// Like `partition_point`, but tries the previous answer first. `hint` must not exceed the length.
#[inline]
pub fn partition_point_near<T>(items: &[T], hint: &mut usize, is_before: impl Fn(&T) -> bool) -> usize {
    if items.get(*hint).is_some_and(&is_before) || *hint > 0 && !is_before(&items[*hint - 1]) {
        *hint = items.partition_point(is_before);
    }
    *hint
}
