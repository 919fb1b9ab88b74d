//! The objects that ranks exchange.
#![no_main]

use pmishim::backend::pmix::objects;
use pmishim::model::record;
use pmishim::model::text;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.split(|&byte| byte == 0xff);
    let Ok(object) = objects::get("key", |_| Ok(parts.next().unwrap_or_default().to_vec())) else { return };
    let object = text::percent_decode(&object).unwrap_or(object);
    let mut rebuilt = Vec::new();
    if record::read(&object)
        .try_for_each(|read| read.and_then(|(key, value)| record::append(&mut rebuilt, key, value)))
        .is_ok()
    {
        assert_eq!(rebuilt, object);
    }
});
