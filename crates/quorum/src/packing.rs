//! How snapshots and messages are compressed, in the formats in which they are.

use std::borrow::Cow;

use klamm_metadata::ClusterFormat;
use lz4_flex::block;

/// LZ4 can do no better, so a size that claims more gets no memory.
const MAX_RATIO: usize = 255;

pub(crate) fn pack(plain: Vec<u8>, format: ClusterFormat) -> Vec<u8> {
    if format < ClusterFormat::COMPRESSED { plain } else { block::compress_prepend_size(&plain) }
}

pub(crate) fn unpacked_size(packed: &[u8], format: ClusterFormat) -> Option<usize> {
    if format < ClusterFormat::COMPRESSED {
        return Some(packed.len());
    }
    let (size, rest) = block::uncompressed_size(packed).ok()?;
    (size <= rest.len().saturating_mul(MAX_RATIO)).then_some(size)
}

pub(crate) fn unpack(packed: &[u8], format: ClusterFormat) -> Option<Cow<'_, [u8]>> {
    if format < ClusterFormat::COMPRESSED {
        return Some(packed.into());
    }
    unpacked_size(packed, format)?;
    block::decompress_size_prepended(packed).ok().map(Cow::Owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_ratio_is_unpacked_and_a_size_beyond_it_is_not() {
        let format = ClusterFormat::COMPRESSED;
        for plain in [Vec::new(), vec![0; 1 << 20]] {
            assert_eq!(unpack(&pack(plain.clone(), format), format).unwrap(), plain);
        }
        assert_eq!(unpacked_size(&[0, 0, 0, 16, 0], format), None);
    }
}
