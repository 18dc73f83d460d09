//! The part of a value that lies in a range along one axis.

use std::{borrow::Cow, ops::Range};

use super::Layout;
use crate::Value;

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub axis: usize,
    pub range: Range<usize>,
}

impl Window {
    /// The byte ranges that the window takes of an array, in order.
    pub fn runs(&self, whole: &Layout) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = Layout::array(whole.dtype, &whole.shape[self.axis + 1..]).bytes();
        let line = step * whole.shape[self.axis];
        let Range { start, end } = self.range.clone();
        let lines = 0..whole.shape[..self.axis].iter().product();
        lines.map(move |i| i * line + start * step..i * line + end * step)
    }

    pub fn cut(&self, whole: &Value) -> Value {
        let layout = whole.layout();
        match whole.design() {
            _ if self.range.len() == layout.shape[self.axis] => whole.clone(),
            Some(design) => design.slice(&self.range).into(),
            None => {
                let runs = Vec::from_iter(self.runs(&layout).map(|run| &whole.bytes()[run]));
                Value::from_bytes(&layout.resized(self.axis, self.range.len()), &runs.concat())
            }
        }
    }

    pub fn paste(&self, part: &Value, whole: &mut Value) {
        for (i, run) in self.runs(&whole.layout()).enumerate() {
            whole.bytes_mut()[run.clone()].copy_from_slice(&part.bytes()[i * run.len()..][..run.len()]);
        }
    }
}

/// The bytes of a value, or of a window of it, each with its offset in one device allocation.
pub(crate) fn parts<'a>(value: &'a Value, window: Option<&Window>) -> Vec<(usize, Cow<'a, [u8]>)> {
    let mut parts = match (value.design(), window) {
        (Some(design), _) => design.parts(&window.map_or(0..design.rows(), |window| window.range.clone())),
        (None, None) => vec![(0, value.bytes().into())],
        (None, Some(window)) => {
            let runs = window.runs(&value.layout()).enumerate();
            runs.map(|(i, run)| (i * run.len(), value.bytes()[run].into())).collect()
        }
    };
    parts.retain(|(_, bytes)| !bytes.is_empty());
    parts
}
