//! C arguments as Rust types.
//!
//! Each wraps a pointer and has its ABI. Only a C caller can make one, so each `unsafe` block here rests on
//! the rules in the parent module.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::backend::Pairs;
use crate::model::error::{Error, Result, Status};
use crate::observe::call::Call;
use crate::observe::trace::Value;
use crate::session::Group;

fn null(status: Status, name: &str) -> Error {
    Error::quiet(status, format!("{name} is NULL"))
}

/// `const char *`.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Text<'a>(Option<NonNull<c_char>>, PhantomData<&'a [u8]>);

impl<'a> Text<'a> {
    #[inline]
    pub fn optional(self) -> Option<&'a [u8]> {
        // SAFETY: a string ends with a NUL.
        self.0.map(|start| unsafe { CStr::from_ptr(start.as_ptr()) }.to_bytes())
    }

    #[inline]
    pub fn get(self, name: &str, if_null: Status) -> Result<&'a [u8]> {
        self.optional().ok_or_else(|| null(if_null, name))
    }
}

impl<'a> From<Text<'a>> for Value<'a> {
    #[inline]
    fn from(text: Text<'a>) -> Self {
        text.optional().into()
    }
}

/// A pointer to one value that the function sets.
#[repr(transparent)]
pub struct Out<T>(Option<NonNull<T>>);

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T: Copy> Out<T> {
    pub fn require(self, name: &str, if_null: Status) -> Result<Self> {
        self.0.map(|_| self).ok_or_else(|| null(if_null, name))
    }

    /// Does nothing for NULL.
    pub fn store(self, value: T) {
        // SAFETY: the pointer is valid for one value.
        self.0.into_iter().for_each(|place| unsafe { place.write(value) });
    }

    /// For an argument that is also read.
    pub fn load(self, name: &str) -> Result<T> {
        // SAFETY: the pointer is valid for one value, which the caller has set.
        self.0.map(|place| unsafe { place.read() }).ok_or_else(|| null(Status::InvalidArg, name))
    }
}

impl Out<c_int> {
    pub fn set(self, call: &Call<'_>, name: &'static str, value: impl TryInto<c_int>) -> Result<()> {
        let value = value.try_into().map_err(|_| Error::failed(format!("{name} does not fit an int")))?;
        self.require(name, Status::InvalidArg)?.store(value);
        call.returns(name, value);
        Ok(())
    }
}

/// An array that the function fills, whose length is another argument.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Buffer<T = u8>(Option<NonNull<T>>);

/// A [`Buffer`] with its length.
#[derive(Clone, Copy)]
pub struct Room<T = u8> {
    start: NonNull<T>,
    pub length: usize,
}

impl<T> Buffer<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    #[inline]
    pub fn with_length(self, length: c_int, if_null: Status) -> Result<Room<T>> {
        let start = self.0.ok_or_else(|| null(if_null, "the buffer"))?;
        if length <= 0 {
            return Err(Error::quiet(Status::InvalidLength, format!("the buffer's length is {length}")));
        }
        Ok(Room { start, length: length as usize })
    }
}

impl<T: Copy> Room<T> {
    #[inline]
    pub fn check(self, needed: usize) -> Result<()> {
        if needed <= self.length {
            return Ok(());
        }
        Err(Error::quiet(
            Status::InvalidLength,
            format!("the buffer's length is {}, and {needed} is needed", self.length),
        ))
    }

    #[inline]
    fn write_at(self, offset: usize, items: &[T]) -> Result<()> {
        self.check(offset + items.len())?;
        // SAFETY: the check keeps the copy inside the caller's buffer.
        unsafe { self.start.add(offset).as_ptr().copy_from(items.as_ptr(), items.len()) };
        Ok(())
    }

    /// Writes all of `items`, or nothing.
    pub fn fill(self, items: &[T]) -> Result<()> {
        self.write_at(0, items)
    }
}

impl Room {
    /// Writes all of `text` and a NUL, or nothing.
    #[inline]
    pub fn set(self, call: &Call<'_>, name: &'static str, text: &[u8]) -> Result<()> {
        self.write_at(text.len(), &[0])?;
        call.returns(name, text);
        self.fill(text)
    }
}

/// An array that the function reads.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Array<'a, T>(Option<NonNull<T>>, PhantomData<&'a [T]>);

impl<'a, T> Array<'a, T> {
    pub fn is_null(&self) -> bool {
        self.0.is_none()
    }

    /// NULL will do for no items.
    pub fn items(self, name: &str, count: c_int) -> Result<&'a [T]> {
        match (self.0, usize::try_from(count)) {
            (_, Ok(0)) => Ok(&[]),
            // SAFETY: the array has `count` items.
            (Some(first), Ok(count)) => Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count) }),
            (None, Ok(_)) => Err(null(Status::InvalidArg, name)),
            (_, Err(_)) => Err(Error::quiet(Status::InvalidArg, format!("{name} has {count} items"))),
        }
    }
}

impl<'a> Array<'a, Text<'a>> {
    /// The strings up to the first NULL.
    pub fn until_null(self) -> Vec<Vec<u8>> {
        let Some(first) = self.0 else { return Vec::new() };
        // SAFETY: the list ends with a NULL, and nothing past it is read.
        (0..).map_while(|index| unsafe { first.add(index).read() }.optional()).map(Vec::from).collect()
    }
}

/// `PMI_keyval_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeyVal<'a> {
    key: Text<'a>,
    value: Text<'a>,
}

impl Array<'_, KeyVal<'_>> {
    pub fn pairs(self, name: &str, count: c_int) -> Result<Pairs> {
        let pair = |item: &KeyVal<'_>| {
            Ok((
                item.key.get("a key", Status::InvalidKey)?.to_vec(),
                item.value.get("a value", Status::InvalidVal)?.to_vec(),
            ))
        };
        self.items(name, count)?.iter().map(pair).collect()
    }
}

/// The first argument of `PMI_Barrier_group`: a list of ranks, or a small number in a pointer's place.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct RankList<'a>(Array<'a, c_int>);

impl RankList<'_> {
    pub fn group(self, count: c_int) -> Result<Group> {
        Ok(match self.0.0.map_or(0, |first| first.addr().get()) {
            0 => Group::World,
            1 => Group::Alone,
            2 => Group::Node,
            _ => Group::Ranks(self.0.items("the group", count)?.iter().map(|&rank| rank as u32).collect()),
        })
    }
}

/// A pointer that is never followed.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Ignored(*const std::ffi::c_void);
