//! Times to an event, checked and arranged as risk sets.

mod index;
mod slots;

pub(crate) use index::{INDEX, Index};
pub(crate) use slots::{RiskSets, Slot};

use super::Response;
use crate::{
    Error, Family, Result, Setting,
    message::message,
    model::{Formula, Rows, Term, Variable},
    table::{Table, recoding_hint},
    util::parallel::{self, Sorting},
};

/// Times are tied if they differ by less than this part of their mean size, as `exit - entry` may for one duration.
const TIED: f64 = 1.5e-8;

/// Rows are sorted by time into runs of about this many, which share their lines of the cache in any case.
const RUN: usize = 8;

/// When each row of a response is at risk, and among whom.
#[derive(Clone, Debug)]
pub(crate) struct FollowUp {
    entries: Option<Vec<f64>>,
    exits: Vec<f64>,
    /// The least difference between two times.
    resolution: f64,
    strata: Term,
    /// Each row's stratum, unless there is only one.
    places: Vec<u32>,
}

impl FollowUp {
    pub(super) fn sort_rows(&mut self, sorting: &Sorting) {
        self.entries.iter_mut().chain([&mut self.exits]).for_each(|times| sorting.rearrange(times));
        sorting.rearrange(&mut self.places);
    }
}

/// Refuses a formula that has survival's parts with another family, or lacks them with Cox's.
pub(super) fn check(table: &Table, formula: &Formula, family: &Family) -> Result<()> {
    let needs_cox =
        |what: &str| Error::input(what, message!["needs the Cox model: pass ", Setting::Family.to("cox")]);
    match (family.has_risk_sets(), &formula.times) {
        (false, Some(_)) => Err(needs_cox("Surv()")),
        (false, None) if formula.each().any(|formula| !formula.strata.is_empty()) => {
            Err(needs_cox("strata()"))
        }
        (true, None) => Err(Error::input(
            "cox",
            "needs Surv(time, event) or Surv(entry, exit, event) on the formula's left side",
        )),
        (true, Some(_)) if !table.ranks().is_alone() => Err(Error::input(
            "cox",
            "cannot be shared among several ranks, since each risk set has rows of all",
        )),
        _ => Ok(()),
    }
}

impl Response {
    /// Reads the times that go with some events, which must be 0 or 1.
    pub(super) fn add_follow_up(&mut self, table: &Table, formula: &Formula, events: &[f64]) -> Result<()> {
        let Some(times) = &formula.times else { return Ok(()) };
        let name = formula.response.to_string();
        let hint = recoding_hint(&name, events, self.ranks())?;
        let rule = message!["an event is 1, and a censored time 0", hint];
        self.require(&name, events, |event| event == 0.0 || event == 1.0, rule)?;
        if !events.contains(&1.0) {
            return Err(Error::input(name, "is 0 in every row used, so there is no event to fit"));
        }
        let read = |variable: &Variable| {
            let values = self.gather(&variable.to_string(), &variable.numbers(table)?)?;
            // A date before 1970 is a negative number of days.
            let is_date = variable.column().is_some_and(|name| table.profile.is_date(name));
            let rule =
                "a time cannot be negative: mend it, or leave the row out if the event came before the start";
            self.require(&variable.to_string(), &values, |time| is_date || time >= 0.0, rule).map(|()| values)
        };
        let entries = times.entry.as_ref().map(read).transpose()?;
        let exits = read(&times.exit)?;
        let resolution = TIED * exits.iter().map(|exit| exit.abs()).sum::<f64>() / exits.len() as f64;
        let spans = entries.iter().flatten().zip(&exits);
        if let Some((row, (entry, exit))) =
            spans.enumerate().find(|(_, (entry, exit))| *exit - *entry <= resolution)
        {
            let problem = format!(
                "is {exit} in {}, which is not after its entry at {entry}: mend it, or leave out the row, which is never at risk",
                self.place(row)
            );
            return Err(Error::input(times.exit.to_string(), problem));
        }
        let rows = Rows { table, rows: &self.rows };
        let (strata, places) = Term::of_groups("strata", &formula.strata, rows, &mut self.warnings)?;
        self.follow_up = Some(FollowUp { entries, exits, resolution, strata, places });
        Ok(())
    }

    /// For one that is held out, any times of entry, and those of exit.
    pub fn times(&self) -> Option<(Option<&[f64]>, &[f64])> {
        self.follow_up.as_ref().map(|follow_up| (follow_up.entries.as_deref(), &*follow_up.exits))
    }

    /// If it has times, what sorts its rows by stratum and then nearly by exit. A pass then reads each risk set's new rows together.
    pub(in crate::model) fn by_time(&self) -> Option<Sorting> {
        let FollowUp { exits, strata, places, .. } = self.follow_up.as_ref()?;
        let strata = strata.cells.len().max(1);
        let edges = parallel::sorted(&Vec::from_iter(exits.iter().copied().step_by(RUN * strata)));
        let (passed, _) = parallel::locate(&edges, exits, |_, _| ());
        let periods = edges.len() + 1;
        let key = |row: usize| places.get(row).map_or(0, |stratum| stratum * periods as u32) + passed[row];
        Some(Sorting::new(&parallel::tabulate(exits.len(), key), strata * periods).0)
    }

    /// Arranges any times as risk sets. `place` takes each of its rows to one of a design's `count`.
    pub(in crate::model) fn find_risk_sets(&mut self, place: &(dyn Fn(usize) -> usize + Sync), count: usize) {
        if let Some(follow_up) = if self.is_held_out { self.follow_up.clone() } else { self.follow_up.take() }
        {
            self.risk_sets = Some(RiskSets::new(self, follow_up, place, count).into());
        }
    }
}
