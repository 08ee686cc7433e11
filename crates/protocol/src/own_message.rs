//! Lets a message that kafka-protocol lacks travel like those that it has.

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::StrBytes;

/// A value in the encoding from before flexible versions. The guard has checked what is read.
pub(crate) trait Wire: Sized {
    fn put(&self, out: &mut impl BufMut) -> Result<()>;
    fn get(bytes: &mut impl Buf) -> Result<Self>;

    fn size(&self) -> usize {
        let mut out = Vec::new();
        self.put(&mut out).map_or(0, |()| out.len())
    }
}

macro_rules! integer {
    ($($type:ty: $put:ident, $get:ident;)*) => {$(
        impl Wire for $type {
            fn put(&self, out: &mut impl BufMut) -> Result<()> {
                out.$put(*self);
                Ok(())
            }

            fn get(bytes: &mut impl Buf) -> Result<Self> {
                Ok(bytes.$get()?)
            }
        }
    )*};
}

integer! {
    u8: put_u8, try_get_u8;
    i16: put_i16, try_get_i16;
    i32: put_i32, try_get_i32;
    i64: put_i64, try_get_i64;
}

impl Wire for StrBytes {
    fn put(&self, out: &mut impl BufMut) -> Result<()> {
        out.put_i16(self.len().try_into()?);
        out.put_slice(self.as_bytes());
        Ok(())
    }

    fn get(bytes: &mut impl Buf) -> Result<Self> {
        let length = i16::get(bytes)?.try_into()?;
        Ok(Self::from_utf8(bytes.copy_to_bytes(length))?)
    }
}

impl Wire for Bytes {
    fn put(&self, out: &mut impl BufMut) -> Result<()> {
        out.put_i32(self.len().try_into()?);
        out.put_slice(self);
        Ok(())
    }

    fn get(bytes: &mut impl Buf) -> Result<Self> {
        let length = i32::get(bytes)?.try_into()?;
        Ok(bytes.copy_to_bytes(length))
    }

    fn size(&self) -> usize {
        size_of::<i32>() + self.len()
    }
}

impl<T: Wire> Wire for Vec<T> {
    fn put(&self, out: &mut impl BufMut) -> Result<()> {
        out.put_i32(self.len().try_into()?);
        self.iter().try_for_each(|element| element.put(out))
    }

    fn get(bytes: &mut impl Buf) -> Result<Self> {
        (0..i32::get(bytes)?).map(|_| T::get(bytes)).collect()
    }
}

impl<A: Wire, B: Wire> Wire for (A, B) {
    fn put(&self, out: &mut impl BufMut) -> Result<()> {
        self.0.put(out).and_then(|()| self.1.put(out))
    }

    fn get(bytes: &mut impl Buf) -> Result<Self> {
        Ok((A::get(bytes)?, B::get(bytes)?))
    }
}

/// Makes a struct a [`Wire`] value of these fields, in this order.
macro_rules! fields {
    ($type:ident: $($field:ident),*) => {
        impl $crate::own_message::Wire for $type {
            fn put(&self, _out: &mut impl bytes::BufMut) -> anyhow::Result<()> {
                $($crate::own_message::Wire::put(&self.$field, _out)?;)*
                Ok(())
            }

            fn get(_bytes: &mut impl bytes::Buf) -> anyhow::Result<Self> {
                Ok(Self { $($field: $crate::own_message::Wire::get(_bytes)?),* })
            }

            fn size(&self) -> usize {
                0 $(+ $crate::own_message::Wire::size(&self.$field))*
            }
        }
    };
}

/// Makes a type a [`Wire`] value: one bytes field of JSON.
macro_rules! json_bytes {
    ($type:ident) => {
        impl $crate::own_message::Wire for $type {
            fn put(&self, out: &mut impl bytes::BufMut) -> anyhow::Result<()> {
                $crate::own_message::Wire::put(&serde_json::to_vec(self)?, out)
            }

            fn get(bytes: &mut impl bytes::Buf) -> anyhow::Result<Self> {
                let json: Vec<u8> = $crate::own_message::Wire::get(bytes)?;
                Ok(serde_json::from_slice(&json)?)
            }
        }
    };
}

/// Makes two [`Wire`] values version 0 of an API.
macro_rules! version_0 {
    ($key:expr, $request:ty, $response:ty) => {
        impl kafka_protocol::protocol::Request for $request {
            const KEY: i16 = $key;
            type Response = $response;
        }
        version_0!(@message $request, 1);
        version_0!(@message $response, 0);
    };
    (@message $message:ty, $header_version:literal) => {
        const _: () = {
            use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
            use kafka_protocol::protocol::*;
            use $crate::own_message::Wire;

            impl Message for $message {
                const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
                const DEPRECATED_VERSIONS: Option<VersionRange> = None;
            }

            impl HeaderVersion for $message {
                fn header_version(_: i16) -> i16 {
                    $header_version
                }
            }

            impl Encodable for $message {
                fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
                    self.put(out)
                }

                fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
                    Ok(self.size())
                }
            }

            impl Decodable for $message {
                fn decode<B: ByteBuf>(bytes: &mut B, version: i16) -> anyhow::Result<Self> {
                    anyhow::ensure!(version == 0, "there is no version {version}");
                    Self::get(bytes)
                }
            }
        };
    };
}

pub(crate) use {fields, json_bytes, version_0};
