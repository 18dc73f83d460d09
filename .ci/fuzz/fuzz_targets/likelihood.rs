#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fitgraph_fuzz::likelihood(bytes);
});
