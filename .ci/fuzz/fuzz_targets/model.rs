#![no_main]

mod mutate;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    fitgraph_fuzz::model(bytes);
});

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], size: usize, most: usize, seed: u32| {
    mutate::mutate(fitgraph_fuzz::damage_json, bytes, [size, most], seed)
});
