//! Changes one value of a document and keeps its syntax whole, which changing its bytes seldom does.

use fastrand::Rng;
use serde_json::Value;

/// Nothing, if the bytes are not JSON.
pub fn damage_json(bytes: &[u8], seed: u64) -> Option<Vec<u8>> {
    serde_json::to_vec(&damage(serde_json::from_slice(bytes).ok()?, seed)).ok()
}

/// Nothing, if the bytes are not TOML or the change cannot be written as that.
pub fn damage_toml(bytes: &[u8], seed: u64) -> Option<Vec<u8>> {
    toml::to_string(&damage(toml::from_slice(bytes).ok()?, seed)).ok().map(String::into_bytes)
}

fn damage(mut document: Value, seed: u64) -> Value {
    let mut rng = Rng::with_seed(seed);
    let donors = Vec::from_iter((0..20).map(|_| choose(&mut document, &mut rng).clone()));
    let (value, numbers) = (choose(&mut document, &mut rng), [0, 1, 2, 3, 7, -1, u32::MAX.into(), i64::MAX]);
    match (rng.u8(..4), value) {
        (0, Value::Array(list)) => list.truncate(rng.usize(..=list.len())),
        (1, Value::Array(list)) if !list.is_empty() => list.push(list[rng.usize(..list.len())].clone()),
        (2, Value::Array(list)) => rng.shuffle(list),
        (0, Value::Object(table)) => table.retain(|_, _| rng.u8(..4) > 0),
        (1.., value) if value.is_f64() => {
            *value = [0.0, -1.0, 5e-324, 1e300, f64::MAX, f64::MIN][rng.usize(..6)].into()
        }
        (1.., Value::Number(number)) => *number = numbers[rng.usize(..numbers.len())].into(),
        (_, Value::Bool(truth)) => *truth = !*truth,
        (_, value) => {
            let is_alike = |donor: &Value| std::mem::discriminant(donor) == std::mem::discriminant(value);
            *value = donors.into_iter().find(|donor| is_alike(donor) && donor != value).unwrap_or_default();
        }
    }
    document
}

/// It goes down from the root, so that a long list of numbers does not crowd out the fields that shape it.
fn choose<'a>(mut value: &'a mut Value, rng: &mut Rng) -> &'a mut Value {
    let size = |value: &Value| value.as_array().map(Vec::len).or(value.as_object().map(|table| table.len()));
    while let Some(count @ 1..) = size(value) {
        let place = rng.usize(..count);
        value = match value {
            Value::Object(table) => table.values_mut().nth(place).unwrap(),
            list => &mut list[place],
        };
        if rng.u8(..5) == 0 {
            break;
        }
    }
    value
}
