//! Seeded random messages, and damage to bytes.

use bytes::Bytes;
use fastrand::Rng;
use uuid::Uuid;

use crate::{ErrorCode, RecordSet};

/// A value with something random in every field that `version` has, and null only where `version` allows it.
pub trait Random {
    fn random(rng: &mut Rng, version: i16) -> Self;

    /// The size of the largest array element anywhere inside.
    fn largest_element_bytes() -> usize {
        0
    }
}

#[doc(hidden)]
#[macro_export]
macro_rules! __random {
    ($name:ident $(, $field:ident $([$versions:pat $(, $null:pat)?])?)*) => {
        impl $crate::tests::random::Random for $name {
            fn random(rng: &mut fastrand::Rng, version: i16) -> Self {
                let mut value = Self::default();
                $(if true $(&& matches!(version, $versions))? {
                    value.$field = $crate::tests::random::Random::random(rng, version);
                    $($(while value.$field.is_none() && !matches!(version, $null) {
                        value.$field = $crate::tests::random::Random::random(rng, version);
                    })?)?
                })*
                value
            }

            fn largest_element_bytes() -> usize {
                let value = Self::default();
                0$(.max($crate::tests::random::largest_element_in(&value.$field)))*
            }
        }
    };
}

pub fn largest_element_in<T: Random>(_: &T) -> usize {
    T::largest_element_bytes()
}

macro_rules! leaves {
    ($rng:ident; $($ty:ty = $value:expr,)*) => {$(
        impl Random for $ty {
            fn random($rng: &mut Rng, _: i16) -> Self {
                $value
            }
        }
    )*};
}

leaves! {
    rng;
    bool = rng.bool(),
    i8 = rng.i8(..),
    f64 = rng.f64(),
    i16 = rng.i16(..),
    i32 = rng.i32(..),
    i64 = rng.i64(..),
    Uuid = Uuid::from_u128(rng.u128(..)),
    ErrorCode = ErrorCode(rng.i16(..)),
    String = (0..length(rng)).map(|i| if i % 5 == 4 { 'é' } else { rng.alphanumeric() }).collect(),
    Bytes = (0..length(rng)).map(|_| rng.u8(..)).collect(),
    RecordSet = RecordSet::Bytes(Bytes::random(rng, 0)),
}

/// Now and then long enough for a varint of two bytes.
fn length(rng: &mut Rng) -> usize {
    if rng.u8(..16) == 0 { rng.usize(120..140) } else { rng.usize(..8) }
}

impl<T: Random> Random for Vec<T> {
    fn random(rng: &mut Rng, version: i16) -> Self {
        (0..[0, 1, 1, 2, 2][rng.usize(..5)]).map(|_| T::random(rng, version)).collect()
    }

    fn largest_element_bytes() -> usize {
        size_of::<T>().max(T::largest_element_bytes())
    }
}

impl<T: Random> Random for Option<T> {
    fn random(rng: &mut Rng, version: i16) -> Self {
        (rng.u8(..4) > 0).then(|| T::random(rng, version))
    }

    fn largest_element_bytes() -> usize {
        T::largest_element_bytes()
    }
}

/// Flips, overwrites, inserts or removes a few bytes, favouring the extremes of lengths and varints.
pub fn mutate(rng: &mut Rng, bytes: &[u8]) -> Vec<u8> {
    const EXTREMES: [&[u8]; 7] = [
        &[0],
        &[0xff; 10],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0, 0, 0, 0, 0],
        &[0xff, 0xff, 0xff, 0xff, 0x0f],
        &[0xfe, 0xff, 0xff, 0xff, 0x0f],
    ];
    let mut bytes = bytes.to_vec();
    for _ in 0..rng.usize(1..4) {
        if bytes.is_empty() {
            break;
        }
        let at = rng.usize(..bytes.len());
        match rng.u8(..8) {
            0 => bytes.truncate(at),
            1 => bytes.insert(at, rng.u8(..)),
            2 => _ = bytes.remove(at),
            3..6 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at..].iter_mut().zip(rng.choice(EXTREMES).unwrap()).for_each(|(old, new)| *old = *new),
        }
    }
    bytes
}
