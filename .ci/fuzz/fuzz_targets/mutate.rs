//! A mutator for files that must keep their syntax to be read any further.

/// Mostly changes a value through `damage`, and otherwise leaves the bytes to libFuzzer.
pub fn mutate(
    damage: fn(&[u8], u64) -> Option<Vec<u8>>,
    bytes: &mut [u8],
    [size, most]: [usize; 2],
    seed: u32,
) -> usize {
    match (!seed.is_multiple_of(3)).then(|| damage(&bytes[..size], seed.into())).flatten() {
        Some(new) if new.len() <= most => {
            bytes[..new.len()].copy_from_slice(&new);
            new.len()
        }
        _ => libfuzzer_sys::fuzzer_mutate(bytes, size, most),
    }
}
