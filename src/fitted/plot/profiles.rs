//! A prediction along each column in turn, with the others held.

use indexmap::IndexSet;

use super::{Band, Content, Drawing, POINTS, Panel, is_called, svg::COLOURS};
use crate::{
    Error, Result,
    fitted::{
        Predictor,
        contrast::{
            profiles::{Profile, Quantity, described},
            with_others,
        },
    },
    model::Typical,
};

impl Predictor {
    /// Also says where the other columns are held. The model must be a [population](Self::population).
    pub(super) fn along_columns(&self, name: &str, drawing: &Drawing) -> Result<(Vec<Panel>, String)> {
        let (quantity, profiles) = (self.quantity(name)?, drawing.at.each()?);
        if profiles.len() > COLOURS.len() {
            return Err(Error::input(
                "profiles",
                format!("are {}, and a plot can have {}", profiles.len(), COLOURS.len()),
            ));
        }
        let mut held = self.held(&profiles[0])?;
        let of_term = |wanted: &String| {
            let terms = self.terms().filter(|term| is_called(term, wanted));
            let columns = Vec::from_iter(
                terms.flat_map(|term| term.variables()).flat_map(|variable| variable.columns()),
            );
            if columns.contains(&wanted.as_str()) {
                vec![wanted.clone()]
            } else {
                columns.into_iter().map(String::from).collect()
            }
        };
        let mut columns = IndexSet::<_>::from_iter(drawing.terms.iter().flat_map(of_term));
        columns.extend(held.keys().filter(|_| drawing.terms.is_empty()).cloned());
        held.retain(|column, _| columns.len() > 1 || !columns.contains(column));
        let mut panels = Vec::new();
        for column in columns {
            let series = |values: &[String]| {
                let at = |profile: &Profile| {
                    let with = |value: &String| {
                        profile.clone().into_iter().chain([(column.clone(), value.clone())]).collect()
                    };
                    let mut others = profile.clone();
                    others.retain(|name, value| {
                        *name != column && profiles.iter().any(|other| other[name] != *value)
                    });
                    Ok((
                        described(&others),
                        self.bands(&Vec::from_iter(values.iter().map(with)), quantity, drawing.level)?,
                    ))
                };
                let mut series = profiles.iter().map(at).collect::<Result<Vec<_>>>()?;
                series.dedup_by(|a, b| a.0 == b.0);
                Ok::<_, Error>(series)
            };
            let content = match self.typical(&column) {
                Some(Typical::Numbers { range: [low, high], .. }) => {
                    let x = Vec::from_iter(
                        (0..POINTS).map(|i| low + (high - low) * i as f64 / (POINTS - 1) as f64),
                    );
                    let x = self.where_defined(&column, x, &profiles[0])?;
                    let curves = series(&Vec::from_iter(x.iter().map(f64::to_string)))?.into_iter();
                    let curves = curves
                        .filter_map(|(name, bands)| Some((name, bands.into_iter().collect::<Option<_>>()?)));
                    match Vec::from_iter(curves) {
                        none if none.is_empty() => Content::Unidentified,
                        curves => Content::Curves { axis: column.clone(), x, ticks: Vec::new(), curves },
                    }
                }
                Some(Typical::Levels { levels, .. }) => {
                    let named = |(others, bands): (String, Vec<_>)| {
                        let name = move |level: &String| {
                            if others.is_empty() { level.clone() } else { format!("{level}, {others}") }
                        };
                        levels.iter().map(name).zip(bands)
                    };
                    Content::Dots {
                        axis: name.into(),
                        dots: series(levels)?.into_iter().flat_map(named).collect(),
                    }
                }
                None => {
                    return Err(Error::input(
                        column,
                        "has no known range, since the model is from an earlier release: fit and save it again",
                    ));
                }
            };
            panels.push(Panel { title: format!("{name} by {column}"), content });
        }
        Ok((panels, with_others(&held)))
    }

    /// The values of a column at which every variable has one. A range that was rounded may reach where a logarithm has none.
    fn where_defined(&self, column: &str, x: Vec<f64>, profile: &Profile) -> Result<Vec<f64>> {
        let with = |x: &f64| profile.clone().into_iter().chain([(column.into(), x.to_string())]).collect();
        let (new, _) = self.evaluate(&self.table_of(&Vec::from_iter(x.iter().map(with)))?)?;
        Ok(if new.rows.is_empty() { x } else { new.rows.iter().map(|&row| x[row]).collect() })
    }

    /// One that the data cannot identify is `None`.
    fn bands(&self, profiles: &[Profile], quantity: Quantity, level: f64) -> Result<Vec<Option<Band>>> {
        let (all, _) = self.linearise(profiles, quantity)?;
        let band = |linear| {
            let [low, high] = self.band(linear, quantity, level);
            self.identifies(linear, false).then_some([linear.value, low, high])
        };
        Ok(all.iter().map(band).collect())
    }
}
