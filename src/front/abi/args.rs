//! C arguments as Rust types.
//!
//! Each wraps a pointer and has its ABI. Only a C caller can make one, so each `unsafe` block here rests on
//! the rules in the parent module.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;

use crate::model::error::{Error, Result, Status};
use crate::model::job::{Group, Pairs};
use crate::observe::call::Call;
use crate::observe::trace::Value;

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
        let start = self.0?;
        // SAFETY: a string ends with a NUL.
        Some(unsafe { CStr::from_ptr(start.as_ptr()) }.to_bytes())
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
    pub fn is_null(self) -> bool {
        self.0.is_none()
    }

    pub fn require(self, name: &str, if_null: Status) -> Result<Self> {
        if self.is_null() { Err(null(if_null, name)) } else { Ok(self) }
    }

    /// Does nothing for NULL.
    pub fn store(self, value: T) {
        if let Some(place) = self.0 {
            // SAFETY: the pointer is valid for one value.
            unsafe { place.write(value) };
        }
    }

    /// For an argument that is also read.
    pub fn load(self, name: &str) -> Result<T> {
        let Some(place) = self.0 else { return Err(null(Status::InvalidArg, name)) };
        // SAFETY: the pointer is valid for one value, which the caller has set.
        Ok(unsafe { place.read() })
    }
}

impl Out<c_int> {
    /// For the output that the function is called for.
    pub fn set(self, call: &Call<'_>, name: &'static str, value: impl TryInto<c_int>) -> Result<()> {
        self.require(name, Status::InvalidArg)?.set_if_wanted(call, name, value)
    }

    /// For an output that callers may leave out with NULL, as Flux's library allows.
    pub fn set_if_wanted(
        self,
        call: &Call<'_>,
        name: &'static str,
        value: impl TryInto<c_int>,
    ) -> Result<()> {
        let value = value.try_into().map_err(|_| Error::failed(format!("{name} does not fit an int")))?;
        self.store(value);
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

impl Buffer {
    /// For plain bytes, of which there may be none, and more than an int can count.
    pub fn fill_bytes(self, name: &str, bytes: &[u8]) -> Result<()> {
        match self.0 {
            Some(start) => Room { start, length: bytes.len() }.fill(bytes),
            None if bytes.is_empty() => Ok(()),
            None => Err(null(Status::InvalidArg, name)),
        }
    }

    /// For a buffer that is also read.
    pub fn load(self, name: &str, length: c_int) -> Result<Vec<u8>> {
        Ok(Array(self.0, PhantomData).items(name, length)?.to_vec())
    }
}

impl<T: Copy> Room<T> {
    #[inline]
    pub fn check(self, needed: usize) -> Result<()> {
        if needed <= self.length { Ok(()) } else { Err(Error::short_buffer(self.length, needed)) }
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
        if count < 0 {
            return Err(Error::quiet(Status::InvalidArg, format!("{name} has {count} items")));
        }
        match self.0 {
            _ if count == 0 => Ok(&[]),
            // SAFETY: the array has `count` items.
            Some(first) => Ok(unsafe { std::slice::from_raw_parts(first.as_ptr(), count as usize) }),
            None => Err(null(Status::InvalidArg, name)),
        }
    }
}

impl<'a> Array<'a, Text<'a>> {
    /// The strings up to the first NULL.
    pub fn until_null(self) -> Vec<Vec<u8>> {
        let mut texts = Vec::new();
        let Some(first) = self.0 else { return texts };
        // SAFETY: the list ends with a NULL, and nothing past it is read.
        while let Some(text) = unsafe { first.add(texts.len()).read() }.optional() {
            texts.push(text.to_vec());
        }
        texts
    }
}

/// The items of an array whose type headers disagree on.
#[derive(Clone, Copy)]
pub struct Unknown;

impl<'a> Array<'a, Unknown> {
    /// # Safety
    /// The caller's items must be of type `T`.
    pub unsafe fn of_type<T>(self) -> Array<'a, T> {
        Array(self.0.map(NonNull::cast), PhantomData)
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
        let mut pairs = Vec::new();
        for item in self.items(name, count)? {
            let key = item.key.get("a key", Status::InvalidKey)?;
            let value = item.value.get("a value", Status::InvalidVal)?;
            pairs.push((key.to_vec(), value.to_vec()));
        }
        Ok(pairs)
    }
}

/// The first argument of `PMI_Barrier_group`: a list of ranks, or a small number in a pointer's place.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct RankList<'a>(Array<'a, c_int>);

impl RankList<'_> {
    pub fn group(self, count: c_int) -> Result<Group> {
        let Self(list) = self;
        let Some(first) = list.0 else { return Ok(Group::World) };
        match first.addr().get() {
            1 => Ok(Group::Alone),
            2 => Ok(Group::Node),
            _ => Ok(Group::Ranks(list.items("the group", count)?.iter().map(|&rank| rank as u32).collect())),
        }
    }
}

/// A pointer that is never followed.
#[repr(transparent)]
#[derive(Clone, Copy)]
pub struct Ignored(*const std::ffi::c_void);
