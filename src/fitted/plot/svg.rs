//! Draws panels as SVG.

use super::{Band, Content, Figure};
use crate::fitted::summary::number;

const WIDTH: f64 = 360.0;
const HEIGHT: f64 = 290.0;
const HEADER: f64 = 60.0;
const ACROSS: usize = 3;

/// The top and bottom of a panel's frame.
const FRAME: [f64; 2] = [34.0, HEIGHT - 50.0];

/// From Okabe and Ito's set, which people with any colour vision can tell apart.
pub const COLOURS: [&str; 6] = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9"];

pub fn page(Figure { title, subtitle, panels, shows_zero }: &Figure) -> String {
    let width = WIDTH * panels.len().clamp(2, ACROSS) as f64;
    let height = HEADER + HEIGHT * panels.len().div_ceil(ACROSS) as f64;
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" height="{height}""#
        ),
        r##" font-family="Helvetica, Arial, sans-serif" font-size="11" fill="#222">"##.into(),
        format!(r#"<title>{}</title><rect width="100%" height="100%" fill="white"/>"#, escaped(title)),
        text([16.0, 26.0], r#"font-size="14" font-weight="bold""#, &shortened(title, (width / 7.5) as usize)),
        text([16.0, 44.0], r##"fill="#666""##, &shortened(subtitle, (width / 5.5) as usize)),
    ];
    let zero = shows_zero.then_some(0.0);
    for (i, panel) in panels.iter().enumerate() {
        let left = WIDTH * (i % ACROSS) as f64;
        let top = HEADER + HEIGHT * (i / ACROSS) as f64;
        parts.push(format!(r#"<g transform="translate({left} {top})">"#));
        parts.push(text([16.0, 20.0], r#"font-size="12" font-weight="bold""#, &shortened(&panel.title, 48)));
        match &panel.content {
            Content::Curves { axis, x, ticks, curves: series } => {
                curves(axis, x, ticks, series, zero, &mut parts)
            }
            Content::Dots { axis, dots: estimates } => dots(axis, estimates, zero, &mut parts),
            Content::Points { axes, points: all, names, lines } => {
                points(axes, all, names, lines, &mut parts)
            }
            Content::Unidentified => parts.push(text(
                [WIDTH / 2.0, HEIGHT / 2.0],
                r##"text-anchor="middle" fill="#666""##,
                "not identified by the data",
            )),
        }
        parts.push("</g>".into());
    }
    parts.join("\n") + "\n</svg>\n"
}

fn curves(
    axis: &str,
    x: &[f64],
    ticks: &[f64],
    curves: &[(String, Vec<Band>)],
    zero: Option<f64>,
    parts: &mut Vec<String>,
) {
    let across = Scale::new(x.iter().copied(), [56.0, WIDTH - 20.0], 0.0);
    let ends = curves.iter().flat_map(|curve| &curve.1).flat_map(interval);
    let up = Scale::new(ends.chain(zero), [FRAME[1], FRAME[0]], 0.05);
    left_axis(&up, &across, parts);
    bottom_axis(&across, axis, parts);
    for place in ticks.iter().map(|&tick| across.at(tick)) {
        parts.push(line([place, FRAME[1]], [place, FRAME[1] - 5.0], "#666", 1.0));
    }
    for (i, ((name, curve), colour)) in curves.iter().zip(COLOURS).enumerate() {
        let points = |height: fn(&Band) -> f64| {
            let point = |(&x, estimate)| format!("{:.1},{:.1}", across.at(x), up.at(height(estimate)));
            Vec::from_iter(x.iter().zip(curve).map(point))
        };
        let band = points(|estimate| interval(estimate)[0])
            .into_iter()
            .chain(points(|estimate| interval(estimate)[1]).into_iter().rev());
        parts.push(format!(
            r#"<polygon points="{}" fill="{colour}" fill-opacity="0.18"/>"#,
            Vec::from_iter(band).join(" ")
        ));
        parts.push(format!(
            r#"<polyline points="{}" fill="none" stroke="{colour}" stroke-width="2"/>"#,
            points(|estimate| estimate[0]).join(" ")
        ));
        let style = format!(r#"fill="{colour}" font-weight="bold""#);
        if !name.is_empty() {
            parts.push(text([62.0, FRAME[0] + 12.0 + 13.0 * i as f64], &style, &shortened(name, 40)));
        }
    }
}

fn points(
    axes: &[String; 2],
    points: &[[f64; 2]],
    names: &[(usize, String)],
    lines: &[(String, [f64; 2])],
    parts: &mut Vec<String>,
) {
    let finite = || points.iter().filter(|point| point.iter().all(|value| value.is_finite()));
    let across = Scale::new(finite().map(|point| point[0]), [56.0, WIDTH - 20.0], 0.03);
    let levels = lines.iter().filter(|(_, [_, slope])| *slope == 0.0).map(|(_, [level, _])| *level);
    let up = Scale::new(finite().map(|point| point[1]).chain(levels), [FRAME[1], FRAME[0]], 0.05);
    left_axis(&up, &across, parts);
    bottom_axis(&across, &axes[0], parts);
    parts.push(text(
        [-FRAME[0].midpoint(FRAME[1]), 18.0],
        r#"text-anchor="middle" transform="rotate(-90)""#,
        &axes[1],
    ));
    // Two lines may be close, so the second is named from below.
    for ((name, [intercept, slope]), rise) in lines.iter().zip([3.0, -10.0].into_iter().cycle()) {
        let inside = |x: f64| {
            if *slope == 0.0 {
                x
            } else {
                ((intercept + slope * x).clamp(up.from[0], up.from[1]) - intercept) / slope
            }
        };
        let [from, to] = across.from.map(inside).map(|x| [across.at(x), up.at(intercept + slope * x)]);
        parts.push(line(from, to, COLOURS[1], 1.0));
        parts.push(text(
            [to[0], to[1] - rise],
            &format!(r#"text-anchor="end" font-size="9" fill="{}""#, COLOURS[1]),
            name,
        ));
    }
    // Each point is a stroke of no length, with round ends.
    let strokes =
        String::from_iter(finite().map(|[x, y]| format!("M{:.1} {:.1}h0", across.at(*x), up.at(*y))));
    parts.push(format!(
        r#"<path d="{strokes}" stroke="{}" stroke-width="4" stroke-linecap="round" stroke-opacity="0.6"/>"#,
        COLOURS[0]
    ));
    let mut taken = Vec::<[f64; 2]>::new();
    for (place, name) in names {
        let [x, y] = [across.at(points[*place][0]), up.at(points[*place][1])];
        if taken.iter().all(|other| (other[0] - x).abs() > 70.0 || (other[1] - y).abs() > 10.0) {
            let (side, anchor) = if x > WIDTH / 2.0 { (-5.0, "end") } else { (5.0, "start") };
            parts.push(text(
                [x + side, y + 3.0],
                &format!(r#"font-size="9" text-anchor="{anchor}""#),
                &shortened(name, 24),
            ));
            taken.push([x, y]);
        }
    }
}

fn dots(axis: &str, dots: &[(String, Option<Band>)], zero: Option<f64>, parts: &mut Vec<String>) {
    // A separated level would squash the others, so its interval runs off the edges.
    let estimates = dots.iter().filter_map(|dot| dot.1);
    let width = |[_, low, high]: &Band| high - low;
    let least =
        estimates.clone().map(|band| width(&band)).filter(|&width| width > 0.0).fold(f64::INFINITY, f64::min);
    let ends = estimates.filter(|band| width(band) < 500.0 * least).flat_map(|band| interval(&band));
    let across = Scale::new(ends.chain(zero), [124.0, WIDTH - 70.0], 0.05);
    parts
        .extend(zero.map(|zero| line([across.at(zero), FRAME[0]], [across.at(zero), FRAME[1]], "#999", 1.0)));
    bottom_axis(&across, axis, parts);
    for (i, (name, estimate)) in dots.iter().enumerate() {
        let y = FRAME[0] + (FRAME[1] - FRAME[0]) * (i as f64 + 0.5) / dots.len() as f64;
        parts.push(text([across.to[0] - 6.0, y + 4.0], r#"text-anchor="end""#, &shortened(name, 20)));
        let value = estimate.map_or("not identified".into(), |estimate| number(estimate[0], 3));
        parts.push(text([WIDTH - 16.0, y + 4.0], r##"text-anchor="end" fill="#666""##, &value));
        let Some(estimate) = estimate else { continue };
        let [low, high] = interval(estimate).map(|end| [across.at(end), y]);
        parts.push(line(low, high, COLOURS[0], 2.0));
        parts.push(format!(
            r#"<circle cx="{:.1}" cy="{y:.1}" r="3.5" fill="{}"/>"#,
            across.at(estimate[0]),
            COLOURS[0]
        ));
    }
}

fn left_axis(up: &Scale, across: &Scale, parts: &mut Vec<String>) {
    for (value, label) in up.marks() {
        let colour = if value == 0.0 { "#999" } else { "#e8e8e8" };
        parts.push(line([across.to[0], up.at(value)], [across.to[1], up.at(value)], colour, 1.0));
        parts.push(text([across.to[0] - 6.0, up.at(value) + 4.0], r#"text-anchor="end""#, &label));
    }
}

fn bottom_axis(scale: &Scale, name: &str, parts: &mut Vec<String>) {
    let centred = r#"text-anchor="middle""#;
    parts.push(line([scale.to[0], FRAME[1]], [scale.to[1], FRAME[1]], "#666", 1.0));
    for (value, label) in scale.marks() {
        parts.push(line([scale.at(value), FRAME[1]], [scale.at(value), FRAME[1] + 4.0], "#666", 1.0));
        parts.push(text([scale.at(value), FRAME[1] + 16.0], centred, &label));
    }
    parts.push(text([scale.to[0].midpoint(scale.to[1]), FRAME[1] + 33.0], centred, &shortened(name, 50)));
}

fn interval([_, low, high]: &Band) -> [f64; 2] {
    [*low, *high]
}

/// From values to places on the page.
struct Scale {
    from: [f64; 2],
    to: [f64; 2],
}

impl Scale {
    /// It spans the values, and this `margin` of their range to either side.
    fn new(values: impl Iterator<Item = f64>, to: [f64; 2], margin: f64) -> Self {
        let [low, high] =
            values.fold([f64::MAX, f64::MIN], |[low, high], value| [low.min(value), high.max(value)]);
        let [low, high] = if low <= high { [low, high] } else { [0.0; 2] };
        let room = if high > low { margin * (high - low) } else { 1.0 };
        Self { from: [low - room, high + room], to }
    }

    fn at(&self, value: f64) -> f64 {
        self.to[0]
            + (self.to[1] - self.to[0])
                * ((value - self.from[0]) / (self.from[1] - self.from[0])).clamp(0.0, 1.0)
    }

    /// Round values, at least 40 pixels apart, with their labels.
    fn marks(&self) -> impl Iterator<Item = (f64, String)> {
        let min_step = (self.from[1] - self.from[0]) * 40.0 / (self.to[1] - self.to[0]).abs();
        let unit = 10f64.powf(min_step.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|multiple| multiple * unit)
            .find(|&step| step >= min_step)
            .unwrap_or(10.0 * unit);
        let first = (self.from[0] / step).ceil();
        let last = self.from[1];
        let power = (step.log10() + 1e-9).floor();
        let values =
            (0..20).map(move |i| (first + f64::from(i)) * step + 0.0).take_while(move |&value| value <= last);
        values.map(move |value| match value {
            0.0 => (value, "0".into()),
            _ if power.abs() > 4.0 => {
                (value, format!("{value:.0$e}", (value.abs().log10() + 1e-9 - power) as usize))
            }
            _ => (value, format!("{value:.0$}", -power as usize)),
        })
    }
}

fn line([x1, y1]: [f64; 2], [x2, y2]: [f64; 2], colour: &str, width: f64) -> String {
    format!(r#"<path d="M{x1:.1} {y1:.1}L{x2:.1} {y2:.1}" stroke="{colour}" stroke-width="{width}"/>"#)
}

fn text([x, y]: [f64; 2], style: &str, content: &str) -> String {
    format!(r#"<text x="{x:.1}" y="{y:.1}" {style}>{}</text>"#, escaped(content))
}

/// XML has no way to write a control character.
fn escaped(text: &str) -> String {
    let is_barred = |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}');
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace(is_barred, " ")
}

/// Cuts the middle out of a long text. The end stays, since that is often where long names differ.
fn shortened(text: &str, max_chars: usize) -> String {
    match text.chars().count() {
        count if count > max_chars => {
            let half = max_chars / 2;
            format!("{text:.0$}…{1}", half - 1, String::from_iter(text.chars().skip(count - half)))
        }
        _ => text.into(),
    }
}
