//! Figures of a fitted model, as SVG, and their data as tables.

mod effects;
mod profiles;
mod svg;

use std::{
    io::{self, Write},
    path::Path,
};

use super::{Predictor, Profiles, summary::scales};
use crate::{
    Error, Result,
    error::nearest,
    inference::intervals::{USUAL_LEVEL, check_level, percent, reach},
    util::atomic_file::write_atomically,
};

/// The points along a curve.
const POINTS: usize = 120;

/// An estimate, and the ends of its interval.
type Band = [f64; 3];

/// What to draw.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Drawing {
    /// The terms, by their labels or their columns. The default is all.
    pub terms: Vec<String>,
    /// A quantity to draw along each column, such as `mu` or `risk:10`. By default each term's part of its predictor is drawn.
    pub of: Option<String>,
    /// For that, the values of the other columns. Each profile has a curve.
    pub at: Profiles,
    /// The level of the intervals. The default is 0.95.
    pub level: f64,
}

/// A page of panels.
pub struct Figure {
    pub(super) title: String,
    pub(super) subtitle: String,
    pub(super) panels: Vec<Panel>,
    /// Whether each axis of estimates reaches 0.
    pub(super) shows_zero: bool,
}

/// One point of a [`Figure`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Point {
    /// Its panel's title.
    pub panel: String,
    /// The name of its curve, if there are several.
    pub series: String,
    /// What `x` is. It is `level` for a factor.
    pub axis: String,
    /// Its place across, which is a number unless it is a level.
    pub x: String,
    /// Its estimate, and the ends of any interval.
    pub band: [f64; 3],
}

pub(super) struct Panel<E = Band> {
    pub title: String,
    pub content: Content<E>,
}

pub(super) enum Content<E = Band> {
    /// `ticks` mark the quantiles of the data.
    Curves {
        axis: String,
        x: Vec<f64>,
        ticks: Vec<f64>,
        curves: Vec<(String, Vec<E>)>,
    },
    /// An estimate that the data cannot identify is `None`.
    Dots {
        axis: String,
        dots: Vec<(String, Option<E>)>,
    },
    /// Some of the points have names. Each line has a name, an intercept and a slope.
    Points {
        axes: [String; 2],
        points: Vec<[f64; 2]>,
        names: Vec<(usize, String)>,
        lines: Vec<(String, [f64; 2])>,
    },
    Unidentified,
}

impl Default for Drawing {
    fn default() -> Self {
        Self { terms: Vec::new(), of: None, at: Profiles::default(), level: USUAL_LEVEL }
    }
}

impl Panel {
    pub fn of_points(title: &str, axes: [&str; 2], points: Vec<[f64; 2]>, line: Option<[f64; 2]>) -> Self {
        let lines = Vec::from_iter(line.map(|line| (String::new(), line)));
        Self {
            title: title.into(),
            content: Content::Points { axes: axes.map(String::from), points, names: Vec::new(), lines },
        }
    }
}

/// An estimate, with its standard error.
#[derive(Clone, Copy)]
struct Estimate {
    value: f64,
    se: f64,
    /// Any degrees of freedom that are its own, and not the residuals'.
    df: Option<f64>,
}

impl From<[f64; 2]> for Estimate {
    fn from([value, se]: [f64; 2]) -> Self {
        Self { value, se, df: None }
    }
}

impl Panel<Estimate> {
    fn banded(self, level: f64, residual_df: Option<f64>) -> Panel {
        let band = |Estimate { value, se, df }| {
            let reach = reach(level, df.or(residual_df));
            [value, value - reach * se, value + reach * se]
        };
        let content = match self.content {
            Content::Curves { axis, x, ticks, curves } => {
                let curves =
                    curves.into_iter().map(|(name, curve)| (name, curve.into_iter().map(band).collect()));
                Content::Curves { axis, x, ticks, curves: curves.collect() }
            }
            Content::Dots { axis, dots } => Content::Dots {
                axis,
                dots: dots.into_iter().map(|(name, own)| (name, own.map(band))).collect(),
            },
            Content::Points { axes, points, names, lines } => Content::Points { axes, points, names, lines },
            Content::Unidentified => Content::Unidentified,
        };
        Panel { title: self.title, content }
    }
}

impl Predictor {
    /// Writes an SVG file with a panel for each effect.
    pub fn plot(&self, path: &Path) -> io::Result<()> {
        self.figure(&Drawing::default())?.save(path)
    }

    /// Draws some of its effects, or of its predictions.
    pub fn figure(&self, drawing: &Drawing) -> Result<Figure> {
        check_level(drawing.level)?;
        let intervals = format!("with {} intervals", percent(drawing.level));
        let terms = || self.saved.design.all().filter(|term| !term.is_constant());
        if let Some(name) = drawing.terms.iter().find(|name| !terms().any(|term| is_called(term, name))) {
            let labels = Vec::from_iter(indexmap::IndexSet::<_>::from_iter(terms().map(|term| &*term.label)));
            let problem = format!(
                "is not one of the model's terms, `{}`, or a column in one{}",
                labels.join("`, `"),
                nearest(name, labels.iter().copied())
            );
            return Err(Error::input(name, problem));
        }
        let is_wanted = |term: &crate::model::Term| {
            drawing.terms.is_empty() || drawing.terms.iter().any(|name| is_called(term, name))
        };
        match &drawing.of {
            Some(name) => {
                let (panels, others) = self.population().along_columns(name, drawing)?;
                Ok(self.figure_of(format!("Predicted {name}, {intervals}. {others}"), panels, false))
            }
            None if !drawing.at.is_empty() => {
                Err(Error::input("profiles", "are only for a plot of predictions, such as that of `mu`"))
            }
            None => {
                let panels = self
                    .effect_panels(&is_wanted, drawing.terms.is_empty())?
                    .into_iter()
                    .map(|panel| panel.banded(drawing.level, self.saved.residual_df));
                Ok(self.figure_of(
                    format!("Effects on the {} scale, {intervals}", scales(self.family.description())),
                    panels.collect(),
                    true,
                ))
            }
        }
    }

    /// For the Cox model, each term's effect in some periods. It is level if the hazards are proportional.
    pub fn proportional_hazards(&self, level: f64) -> Result<Figure> {
        check_level(level)?;
        let subtitle = format!(
            "Each log hazard ratio, or the multiple of a smooth, over time, with {} intervals",
            percent(level)
        );
        Ok(self.figure_of(
            subtitle,
            self.drift_panels()?.into_iter().map(|panel| panel.banded(level, None)).collect(),
            true,
        ))
    }

    pub(super) fn figure_of(&self, subtitle: String, panels: Vec<Panel>, shows_zero: bool) -> Figure {
        Figure { title: self.saved.design.formula.replace('\n', ",  "), subtitle, panels, shows_zero }
    }
}

/// Whether a name is a term's label, whatever its spaces, or one of its columns.
fn is_called(term: &crate::model::Term, name: &str) -> bool {
    let bare = |text: &str| text.replace(char::is_whitespace, "");
    bare(&term.label) == bare(name) || term.variables().any(|variable| variable.columns().contains(&name))
}

impl Figure {
    /// The text of an SVG file.
    pub fn svg(&self) -> String {
        svg::page(self)
    }

    /// Writes that. A file that is there already is replaced only by a whole one.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        write_atomically(path, |file| file.write_all(self.svg().as_bytes()))
    }

    /// Writes its [`points`](Self::points) as CSV.
    #[cfg(feature = "files")]
    pub fn write_data(&self, path: &Path) -> io::Result<()> {
        let header = ["panel", "series", "axis", "x", "estimate", "low", "high"].map(String::from).to_vec();
        let record = |Point { panel, series, axis, x, band }| {
            [panel, series, axis, x].into_iter().chain(band.map(crate::table::number_field)).collect()
        };
        crate::table::write_records(path, [header].into_iter().chain(self.points().into_iter().map(record)))
    }

    /// All that it draws.
    pub fn points(&self) -> Vec<Point> {
        let mut all = Vec::new();
        for Panel { title, content } in &self.panels {
            let mut add = |series: &str, axis: &str, x: String, band: Band| {
                all.push(Point { panel: title.clone(), series: series.into(), axis: axis.into(), x, band });
            };
            match content {
                Content::Curves { axis, x, curves, .. } => {
                    for (name, curve) in curves {
                        x.iter().zip(curve).for_each(|(x, band)| add(name, axis, format!("{x:?}"), *band));
                    }
                }
                Content::Dots { dots, .. } => dots
                    .iter()
                    .for_each(|(name, band)| add("", "level", name.clone(), band.unwrap_or([f64::NAN; 3]))),
                Content::Points { axes, points, .. } => {
                    points.iter().for_each(|[x, y]| {
                        add(&axes[1], &axes[0], format!("{x:?}"), [*y, f64::NAN, f64::NAN])
                    });
                }
                Content::Unidentified => {}
            }
        }
        all
    }
}
