//! The critical path: the chain of work, from the start of a trace to its end, that nothing could overlap.

use std::collections::HashMap;

use super::{Kind, Lane, Trace};

/// A span, or a part of one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Piece {
    pub span: usize,
    pub start: u64,
    pub end: u64,
}

/// Walks back from the last work to finish. Within a run, a span was held up by whichever ended last of its
/// dependencies and the span before it in its lane. The host declares no dependencies, so there it was the
/// last work of any kind to end before it.
pub(super) fn path(trace: &Trace) -> Vec<Piece> {
    let mut pieces = self_time(trace);
    pieces.sort_by_key(|piece| (piece.end, piece.span));
    let mut of_span = vec![None; trace.spans.len()];
    let mut last_in_lane = vec![None; trace.header.lanes.len()];
    let mut before_in_lane = Vec::with_capacity(pieces.len());
    for (i, piece) in pieces.iter().enumerate() {
        of_span[piece.span] = Some(i);
        before_in_lane.push(last_in_lane[trace.spans[piece.span].lane as usize].replace(i));
    }

    let mut path = Vec::new();
    let mut next = pieces.len().checked_sub(1);
    while let Some(i) = next {
        let piece = pieces[i];
        let after = &trace.spans[piece.span].after;
        let ended = pieces[..i].partition_point(|earlier| earlier.end <= piece.start);
        let needed = after.iter().filter_map(|&span| of_span[span as usize]).filter(|&j| j < ended).max();
        next = needed.map_or(ended.checked_sub(1), |j| Some(j).max(before_in_lane[i].filter(|&j| j < ended)));
        path.push(piece);
    }
    path.reverse();
    path
}

/// All work, with each host span cut down to the time that no span inside it takes.
fn self_time(trace: &Trace) -> Vec<Piece> {
    let mut pieces = Vec::new();
    let mut threads = HashMap::<&Lane, Vec<Piece>>::new();
    for id in trace.in_order_of_start() {
        let span = &trace.spans[id];
        let piece = Piece { span: id, start: span.start, end: span.end };
        match trace.label(span).kind {
            Kind::Node | Kind::Transfer => pieces.push(piece),
            Kind::Host | Kind::Compile | Kind::StartUp => {
                // What is left of the spans that are open on this thread, the outermost first.
                let open = threads.entry(&trace.header.lanes[span.lane as usize]).or_default();
                while let Some(outer) = open.pop_if(|outer| outer.end <= span.start) {
                    pieces.extend((outer.start < outer.end).then_some(outer));
                }
                for outer in open.iter_mut() {
                    pieces.extend((outer.start < span.start).then_some(Piece { end: span.start, ..*outer }));
                    outer.start = outer.start.max(span.end);
                }
                open.push(piece);
            }
            _ => {}
        }
    }
    pieces.extend(threads.into_values().flatten().filter(|rest| rest.start < rest.end));
    pieces
}
