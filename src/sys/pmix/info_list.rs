//! An array of PMIx infos, with all that they point to.

use super::types::{self, DataArray, Info, Proc, Value};
use crate::sys::c_text::Strings;

/// Clients check each value's type exactly, so there is a method for each.
#[derive(Default)]
pub struct InfoList {
    infos: Vec<Info>,
    strings: Strings,
    arrays: Vec<Array>,
}

struct Array {
    header: Box<DataArray>,
    _infos: InfoList,
    _procs: Vec<Proc>,
}

impl InfoList {
    pub(super) fn as_slice(&self) -> &[Info] {
        &self.infos
    }

    fn add(&mut self, key: &str, value: Value) {
        self.infos.push(Info::new(key.as_bytes(), value));
    }

    /// What it points to is never freed.
    pub(super) fn adopt(&mut self, info: Info) {
        self.infos.push(info);
    }

    pub fn yes(&mut self, key: &str) {
        self.add(key, Value::yes());
    }

    pub fn text(&mut self, key: &str, text: impl AsRef<[u8]>) {
        let string = self.strings.add(text.as_ref());
        self.add(key, Value::string(string));
    }

    pub fn uint16(&mut self, key: &str, number: u16) {
        let mut value = Value::zeroed(types::UINT16);
        value.data.uint16 = number;
        self.add(key, value);
    }

    pub fn uint32(&mut self, key: &str, number: u32) {
        self.add(key, Value { kind: types::UINT32, ..Value::int(number as i32) });
    }

    pub fn rank(&mut self, key: &str, rank: u32) {
        self.add(key, Value { kind: types::PROC_RANK, ..Value::int(rank as i32) });
    }

    pub fn size(&mut self, key: &str, number: usize) {
        let mut value = Value::zeroed(types::SIZE);
        value.data.words = [number, 0, 0];
        self.add(key, value);
    }

    pub fn list(&mut self, key: &str, list: Self) {
        let header =
            DataArray { kind: types::INFO, size: list.infos.len(), array: list.infos.as_ptr().cast() };
        self.array(key, Array { header: Box::new(header), _infos: list, _procs: Vec::new() });
    }

    pub fn procs(&mut self, key: &str, procs: Vec<Proc>) {
        let header = DataArray { kind: types::PROC, size: procs.len(), array: procs.as_ptr().cast() };
        self.array(key, Array { header: Box::new(header), _infos: Self::default(), _procs: procs });
    }

    fn array(&mut self, key: &str, array: Array) {
        self.arrays.push(array);
        let mut value = Value::zeroed(types::DATA_ARRAY);
        value.data.array = &raw const *self.arrays[self.arrays.len() - 1].header;
        self.add(key, value);
    }
}
