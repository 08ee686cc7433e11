//! Whole requests and responses, headers included. Everything decoded here has passed the guard.
//!
//! Decoded strings and byte fields point into their frame: copy whatever outlives the message.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::ByteBufMut;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, StrBytes};

use crate::guard::{self, DecodeError, MAX_ELEMENTS, Side};
use crate::removed;

/// A reply lists more than its request did: each partition of a Metadata reply brings its replicas.
const MAX_REPLY_ELEMENTS: usize = 20 * MAX_ELEMENTS;

#[derive(Debug, thiserror::Error)]
#[error("cannot encode the message: {0}")]
pub struct EncodeError(String);

impl EncodeError {
    pub(crate) fn new(cause: impl ToString) -> Self {
        Self(cause.to_string())
    }
}

/// The part of a request's header that is the same in every API and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestHead {
    const BYTES: usize = 8;

    pub fn peek(frame: &[u8]) -> Result<Self, DecodeError> {
        let mut head = frame.get(..Self::BYTES).ok_or(DecodeError::Truncated)?;
        Ok(Self { key: head.get_i16(), version: head.get_i16(), correlation_id: head.get_i32() })
    }
}

/// Decodes a request frame into its client id (empty if null) and its body.
pub fn decode_request<R: Request>(mut frame: Bytes) -> Result<(StrBytes, R), DecodeError> {
    let version = RequestHead::peek(&frame)?.version;
    frame.advance(RequestHead::BYTES);
    let length = frame.try_get_i16().map_err(|_| DecodeError::Truncated)?.max(0) as usize;
    if length > frame.len() {
        return Err(DecodeError::Truncated);
    }
    let client_id = frame.split_to(length);
    let client_id = StrBytes::from_utf8(client_id.clone())
        .unwrap_or_else(|_| String::from_utf8_lossy(&client_id).into_owned().into());
    if R::header_version(version) >= 2 {
        frame.advance(guard::measure_header_tags(&frame)?);
    }
    Ok((client_id, decode_body(frame, R::KEY, Side::Request, version, MAX_ELEMENTS)?))
}

/// The correlation id of a response frame.
pub fn correlation_id(frame: &[u8]) -> Result<i32, DecodeError> {
    frame.first_chunk().map(|id| i32::from_be_bytes(*id)).ok_or(DecodeError::Truncated)
}

/// Decodes the response frame that answers an `R` of the given version.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<R::Response, DecodeError> {
    frame.try_get_i32().map_err(|_| DecodeError::Truncated)?;
    if R::Response::header_version(version) >= 1 {
        frame.advance(guard::measure_header_tags(&frame)?);
    }
    decode_body(frame, R::KEY, Side::Response, version, MAX_REPLY_ELEMENTS)
}

fn decode_body<M: Decodable + Message>(
    mut body: Bytes,
    key: i16,
    side: Side,
    mut version: i16,
    limit: usize,
) -> Result<M, DecodeError> {
    if version < M::VERSIONS.min {
        body = removed::translate(&body, key, side, version, M::VERSIONS.min)?.into();
        version = M::VERSIONS.min;
    }
    body.truncate(guard::measure(&body, key, side, version, limit)?);
    if version > M::VERSIONS.max {
        body = guard::newer::translate(&body, key, side, version, M::VERSIONS.max)?.into();
        version = M::VERSIONS.max;
        // The decoder trusts what it reads, so it gets nothing that the guard has not seen.
        guard::measure(&body, key, side, version, MAX_REPLY_ELEMENTS)?;
    }
    M::decode(&mut body, version)
        .map_err(|error| DecodeError::Malformed(error.to_string().trim_end().to_owned()))
}

/// Appends a request to `out`, size prefix included. On failure `out` is unchanged.
pub fn encode_request<R: Request>(
    out: &mut BytesMut,
    correlation_id: i32,
    client_id: &StrBytes,
    version: i16,
    request: &R,
) -> Result<(), EncodeError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    framed(out, |out| {
        header.encode(out, R::header_version(version)).map_err(EncodeError::new)?;
        put_body(out, R::KEY, Side::Request, version, request)?;
        Ok(0)
    })
}

/// Appends the response to an `R` to `out`, size prefix included. On failure `out` is unchanged.
pub fn encode_response<R: Request>(
    out: &mut BytesMut,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) -> Result<(), EncodeError> {
    framed(out, |out| put_response::<R>(out, correlation_id, version, response).map(|()| 0))
}

pub(crate) fn put_response<R: Request>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    version: i16,
    response: &R::Response,
) -> Result<(), EncodeError> {
    let header = ResponseHeader::default().with_correlation_id(correlation_id);
    header.encode(out, R::Response::header_version(version)).map_err(EncodeError::new)?;
    put_body(out, R::KEY, Side::Response, version, response)
}

fn put_body<M: Encodable + Message>(
    out: &mut impl ByteBufMut,
    key: i16,
    side: Side,
    version: i16,
    message: &M,
) -> Result<(), EncodeError> {
    let nearest = version.clamp(M::VERSIONS.min, M::VERSIONS.max);
    if version == nearest {
        return message.encode(out, version).map_err(EncodeError::new);
    }
    let mut body = BytesMut::new();
    message.encode(&mut body, nearest).map_err(EncodeError::new)?;
    let translate = if version < nearest { removed::translate } else { guard::newer::translate };
    out.put_slice(&translate(&body, key, side, nearest, version).map_err(EncodeError::new)?);
    Ok(())
}

/// Puts a size prefix before what `fill` writes. `fill` returns how many bytes it left out.
pub(crate) fn framed(
    out: &mut BytesMut,
    fill: impl FnOnce(&mut BytesMut) -> Result<usize, EncodeError>,
) -> Result<(), EncodeError> {
    let start = out.len();
    out.put_i32(0);
    let body = out.len();
    let size = fill(out)
        .and_then(|left_out| i32::try_from(out.len() - body + left_out).map_err(EncodeError::new))
        .inspect_err(|_| out.truncate(start))?;
    out[start..body].copy_from_slice(&size.to_be_bytes());
    Ok(())
}
