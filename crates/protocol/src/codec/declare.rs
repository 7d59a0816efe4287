/// Declares structs in Kafka's wire format. Fields are public, and listed in their order on the wire.
///
/// ```
/// use taffrail_protocol::{Message, messages};
///
/// messages! {
///     /// A struct with versions is a whole `Message`. Without `flexible`, no version is flexible.
///     pub struct Commit [0..=4, flexible 4..] {
///         offset: i64,                             // in every version
///         leader_epoch: i32 [3..] = -1,            // from v3; its default stands in before that
///         note: Option<String> [0.., null 2..],    // before v2, None is written as ""
///         owners: Vec<Owner> [4.., tag 0],         // left out while it has its default
///     }
///     pub struct Owner {
///         name: String,
///     }
/// }
///
/// let commit = Commit { offset: 7, leader_epoch: 2, note: None, owners: vec![] };
/// assert_eq!(Commit::decode(commit.encode(4), 4), Ok(commit.clone()));
/// assert_eq!(Commit::decode(commit.encode(2), 2), Ok(Commit { leader_epoch: -1, ..commit }));
/// ```
///
/// A field is a `bool`, `i8` to `i64`, `f64`, `Uuid`, `ErrorCode`, `String`, `Bytes`, `RecordSet`, another declared
/// struct, or a `Vec` of one of these. `Option` makes it nullable. Tags must be declared in ascending order.
#[macro_export]
macro_rules! messages {
    ($(
        $(#[$attribute:meta])*
        $vis:vis struct $name:ident $([$min:literal ..= $max:literal $(, flexible $flexible:literal ..)?])? {$(
            $(#[$field_attribute:meta])*
            $field:ident: $ty:ty $([$versions:pat $(, null $null:pat)? $(, tag $tag:literal)?])? $(= $default:expr)?,
        )*}
    )*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Debug, PartialEq)]
        $vis struct $name {
            $($(#[$field_attribute])* pub $field: $ty,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: $crate::__field!(default $ty $(, $default)?),)* }
            }
        }

        // Only structs with tagged fields use all of these variables.
        #[allow(unused_variables)]
        impl $crate::codec::Wire for $name {
            fn read(&mut self, reader: &mut $crate::codec::Reader<'_>) -> ::core::result::Result<(), $crate::Fault> {
                $($crate::__field!(read reader, self.$field, $name $(, $versions $(, null $null)? $(, tag $tag)?)?);)*
                reader.tagged_fields(&mut |reader, tag| {
                    $($($(if tag == $tag && matches!(reader.version(), $versions) {
                        reader.field(concat!(stringify!($name), ".", stringify!($field)), &mut self.$field)?;
                    })?)?)*
                    Ok(())
                })
            }

            fn write(&self, writer: &mut $crate::codec::Writer) {
                $($crate::__field!(write writer, self.$field $(, $versions $(, null $null)? $(, tag $tag)?)?);)*
                let count_at = writer.begin_tags();
                $($crate::__field!(
                    write_tag writer, count_at, self.$field, $crate::__field!(default $ty $(, $default)?)
                    $($(, $versions, tag $tag)?)?
                );)*
            }
        }

        $(impl $crate::Message for $name {
            const TYPE_NAME: &'static str = stringify!($name);
            const MIN_VERSION: i16 = $min;
            const MAX_VERSION: i16 = $max;
            $(const FIRST_FLEXIBLE_VERSION: i16 = $flexible;)?
        })?

        $crate::__random!($name $(, $field $([$versions $(, $null)?])?)*);
    )*};
}

/// The code for one field of [`messages!`].
#[doc(hidden)]
#[macro_export]
macro_rules! __field {
    (default $ty:ty) => { <$ty as ::core::default::Default>::default() };
    (default $ty:ty, $default:expr) => { $default };

    (read $reader:ident, $this:ident.$field:ident, $name:ident) => {
        $reader.field(concat!(stringify!($name), ".", stringify!($field)), &mut $this.$field)?
    };
    (read $reader:ident, $this:ident.$field:ident, $name:ident, $versions:pat, tag $tag:literal) => {};
    (read $reader:ident, $this:ident.$field:ident, $name:ident, $versions:pat $(, null $null:pat)?) => {
        if let $versions = $reader.version() {
            $crate::__field!(read $reader, $this.$field, $name);
            $(if $this.$field.is_none() && !matches!($reader.version(), $null) {
                return Err($crate::Fault::Null);
            })?
        }
    };

    (write $writer:ident, $value:expr) => { $crate::codec::Wire::write(&$value, $writer) };
    (write $writer:ident, $value:expr, $versions:pat, tag $tag:literal) => {};
    (write $writer:ident, $value:expr, $versions:pat $(, null $null:pat)?) => {
        if let $versions = $writer.version() {
            $(if !matches!($writer.version(), $null) { $writer.or_empty(&$value) } else)? {
                $crate::codec::Wire::write(&$value, $writer)
            }
        }
    };

    (write_tag $writer:ident, $count_at:ident, $value:expr, $default:expr) => {};
    (write_tag $writer:ident, $count_at:ident, $value:expr, $default:expr, $versions:pat, tag $tag:literal) => {
        if matches!($writer.version(), $versions) && $value != $default {
            $writer.tagged($count_at, $tag, &$value);
        }
    };
}

/// In this crate's own tests, a macro of this name makes each struct able to fill itself with random values.
#[cfg(not(test))]
#[doc(hidden)]
#[macro_export]
macro_rules! __random {
    ($($ignored:tt)*) => {};
}
