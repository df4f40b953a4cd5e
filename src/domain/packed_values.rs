//! One row's raw column values, packed for copying, comparing or exporting.

/// A list of nullable values in the server's text encoding.
///
/// A build keeps tens of thousands of these in memory, so each is one allocation: the end offset
/// of every value, followed by the bytes of all values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PackedValues(Box<[u8]>);

const OFFSET_BYTES: usize = size_of::<u32>();
/// The bit that is set in the end offset of a NULL value.
const NULL_BIT: u32 = 1 << 31;

impl PackedValues {
    pub fn new(values: &[Option<impl AsRef<[u8]>>]) -> Self {
        let iter_bytes = || values.iter().flatten().map(AsRef::as_ref);
        let mut end = OFFSET_BYTES * (values.len() + 1);
        let mut packed = Vec::with_capacity(end + iter_bytes().map(<[u8]>::len).sum::<usize>());
        packed.extend((end as u32).to_ne_bytes());
        for value in values {
            end += value.as_ref().map_or(0, |bytes| bytes.as_ref().len());
            packed.extend((end as u32 | if value.is_none() { NULL_BIT } else { 0 }).to_ne_bytes());
        }
        iter_bytes().for_each(|bytes| packed.extend_from_slice(bytes));
        Self(packed.into())
    }

    pub fn get(&self, index: usize) -> Option<&[u8]> {
        let offsets = self.0.as_chunks::<OFFSET_BYTES>().0;
        let [start, end] = [index, index + 1].map(|index| u32::from_ne_bytes(offsets[index]));
        (end & NULL_BIT == 0).then(|| &self.0[(start & !NULL_BIT) as usize..end as usize])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn get_distinguishes_null_from_empty_values() {
        let values = [None, Some(""), Some("户名"), None, None, Some("1.50")];
        let carried = PackedValues::new(&values);
        for (index, value) in values.into_iter().enumerate() {
            assert_eq!(carried.get(index), value.map(str::as_bytes));
        }
    }
}
