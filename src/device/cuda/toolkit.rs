//! What a version of NVRTC can make for a card and a driver. Versions are numbers such as 12040, for CUDA 12.4.
//!
//! A driver loads machine code from any NVRTC of its own major version or an earlier one, but PTX from none later than itself.

use crate::GpuError;

/// The first NVRTC that can link a kernel that sets a conditional node, and the first driver that has all that loops need.
pub(crate) const CONDITIONAL_COMPILER: i32 = 12030;
pub(crate) const CONDITIONAL_DRIVER: i32 = 12040;

/// The major versions that the kernels are written for, from the latest.
pub(super) const MAJORS: [i32; 2] = [13, 12];

/// What kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Goal {
    pub capability: u32,
    /// Whether a later card is to run them, which needs PTX.
    pub is_emulated: bool,
    /// `None` for a GPU that is not present.
    pub driver: Option<i32>,
}

#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    pub version: i32,
    pub capabilities: Vec<u32>,
}

/// What a compiler is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Form {
    Machine(u32),
    Ptx(u32),
}

fn named(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

impl Goal {
    pub fn absent(capability: u32) -> Self {
        Self { capability, is_emulated: false, driver: None }
    }

    /// Whether its driver can load what a version of NVRTC has made.
    pub(super) fn can_load(self, version: i32, is_ptx: bool) -> bool {
        self.driver
            .is_none_or(|driver| if is_ptx { version <= driver } else { version / 1000 <= driver / 1000 })
    }
}

impl Compiler {
    /// Machine code if it knows the card, and otherwise PTX for the latest that it does, which the driver finishes.
    pub fn form(&self, goal: Goal) -> Result<Form, GpuError> {
        let refused = |problem: String| Err(GpuError::Compiler { version: named(self.version), problem });
        let card = format!("compute capability {}.{}", goal.capability / 10, goal.capability % 10);
        if self.version < 12000 {
            return refused("is too old: install NVRTC 12 or later".into());
        }
        let form = match self.capabilities.iter().copied().filter(|&known| known <= goal.capability).max() {
            Some(known) if known == goal.capability && !goal.is_emulated => Form::Machine(known),
            Some(known) => Form::Ptx(known),
            None => {
                return refused(format!(
                    "cannot compile for {card}: install NVRTC 12, as with `pip install nvidia-cuda-nvrtc-cu12`"
                ));
            }
        };
        match goal.driver.filter(|_| !goal.can_load(self.version, matches!(form, Form::Ptx(_)))) {
            Some(driver) => refused(format!(
                "makes code for {card} that a driver of CUDA {0} cannot load: install NVRTC {0}, or a later driver",
                named(driver)
            )),
            None => Ok(form),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_card_gets_code_that_its_driver_loads_or_the_version_to_install() {
        let compiler = |version: i32| {
            let known = |&capability: &u32| if version < 13000 { capability <= 90 } else { capability >= 75 };
            Compiler {
                version,
                capabilities: [70, 75, 80, 86, 89, 90, 100, 120].into_iter().filter(known).collect(),
            }
        };
        let form = |version, driver, capability| {
            let goal = Goal { driver: Some(driver), ..Goal::absent(capability) };
            compiler(version).form(goal).map_err(|error| error.to_string())
        };
        assert_eq!(form(13000, 13000, 120), Ok(Form::Machine(120)));
        assert_eq!(form(12060, 12020, 80), Ok(Form::Machine(80)));
        assert_eq!(form(12040, 13000, 70), Ok(Form::Machine(70)));
        assert_eq!(form(12040, 12080, 100), Ok(Form::Ptx(90)));
        for (found, remedy) in [
            (form(13000, 12040, 90), "install NVRTC 12.4, or a later driver"),
            (form(13000, 13000, 70), "compute capability 7.0: install NVRTC 12"),
            (form(13020, 13000, 130), "install NVRTC 13.0"),
            (form(11080, 12040, 80), "NVRTC 11.8 is too old"),
        ] {
            assert!(found.as_ref().is_err_and(|error| error.contains(remedy)), "{found:?}");
        }
    }
}
