//! Compresses a snapshot as it is encoded, since whole it would take as much memory as the table.

use std::io::{self, Cursor};

use zstd::bulk::Compressor;

const FRAME_BYTES: usize = 256 * 1024;
/// Hardly anything but a page of ended runs is written in so long a piece, and those are compressed already.
const DENSE_PIECE_BYTES: usize = 2048;
/// So low that zstd hardly searches for matches.
const COPYING_LEVEL: i32 = -1000;

/// Gives zstd frames, one after another.
pub struct Compressing {
    zstd: Compressor<'static>,
    frame: Vec<u8>,
    dense_bytes: usize,
    done: Vec<u8>,
}

impl Compressing {
    pub fn with_capacity(bytes: usize) -> io::Result<Self> {
        Ok(Self { zstd: Compressor::new(1)?, frame: Vec::new(), dense_bytes: 0, done: Vec::with_capacity(bytes) })
    }

    #[cold]
    fn end_frame(&mut self) -> io::Result<()> {
        let is_dense = std::mem::take(&mut self.dense_bytes) > self.frame.len() / 10 * 9;
        self.zstd.set_compression_level(if is_dense { COPYING_LEVEL } else { 1 })?;
        self.done.reserve(zstd::compress_bound(self.frame.len()));
        let mut end = Cursor::new(&mut self.done);
        end.set_position(end.get_ref().len() as u64);
        self.zstd.compress_to_buffer(&self.frame, &mut end)?;
        self.frame.clear();
        Ok(())
    }
}

impl postcard::ser_flavors::Flavor for Compressing {
    type Output = Vec<u8>;
    type PushError = io::Error;
    type FinalizeError = io::Error;

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.frame.extend_from_slice(bytes);
        if bytes.len() >= DENSE_PIECE_BYTES {
            self.dense_bytes += bytes.len();
        }
        if self.frame.len() >= FRAME_BYTES { self.end_frame() } else { Ok(()) }
    }

    #[inline]
    fn try_push(&mut self, byte: u8) -> io::Result<()> {
        self.frame.push(byte);
        if self.frame.len() >= FRAME_BYTES { self.end_frame() } else { Ok(()) }
    }

    fn finalize(mut self) -> io::Result<Vec<u8>> {
        self.end_frame().map(|()| self.done)
    }
}

#[cfg(test)]
mod tests {
    use serde_bytes::ByteBuf;

    use super::*;
    use crate::model::encode;

    #[test]
    fn many_frames_read_as_one_stream_and_only_what_is_dense_keeps_its_size() {
        let mut random = fastrand::Rng::with_seed(1);
        let pages: Vec<ByteBuf> = (0..200).map(|_| ByteBuf::from([(); 5000].map(|()| random.u8(..)))).collect();
        let value = (vec!["a row"; 200_000], pages, vec![7_u8; 600_000]);
        let compressed = postcard::serialize_with_flavor(&value, Compressing::with_capacity(0).unwrap()).unwrap();
        let mut plain = Vec::new();
        encode(&value, &mut plain);
        assert!(zstd::decode_all(&*compressed).unwrap() == plain);
        assert!((1_000_000..1_050_000).contains(&compressed.len()), "{}", compressed.len());
    }
}
