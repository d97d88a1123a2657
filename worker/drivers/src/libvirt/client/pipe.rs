//! Reads what virsh prints, within the limits on a platform's reply.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};

use crate::common::Collector;

const CHUNK: usize = 16 << 10;
/// No more than the next prompt follows a mark.
const TAIL: usize = 1024;

/// What comes before `mark`, and whether that came before the stream ended. With no mark, the whole stream.
pub async fn read_until(
    stream: &mut (impl AsyncRead + Unpin),
    mark: Option<&[u8]>,
) -> io::Result<(Vec<u8>, bool)> {
    let (mut collector, mut chunk) = (Collector::default(), Vec::with_capacity(CHUNK));
    while stream.read_buf(&mut chunk).await? > 0 {
        collector.push(&chunk).await.map_err(|error| io::Error::other(error.to_string()))?;
        chunk.clear();
        let tail = collector.so_far().len().saturating_sub(TAIL);
        if let Some(mark) = mark
            && let Some(position) = collector.so_far()[tail..].windows(mark.len()).rposition(|it| it == mark)
        {
            let mut text = collector.finish();
            text.truncate(tail + position);
            return Ok((text, true));
        }
    }
    Ok((collector.finish(), false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn output_without_end_is_given_up() {
        let error = read_until(&mut tokio::io::repeat(b'x'), None).await.unwrap_err();
        assert_eq!(error.to_string(), "the reply is larger than 32 MiB");
    }
}
