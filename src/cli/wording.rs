//! Words the library's messages for the command line, where a remedy is a flag.

use fitgraph::{Message, Remedy, Setting, Warning};

pub fn message(message: &Message) -> String {
    message.worded(remedy)
}

pub fn warnings(warnings: &[Warning]) -> Vec<String> {
    warnings.iter().map(|warning| message(&warning.message)).collect()
}

pub fn flag(setting: &Setting) -> &str {
    match setting {
        Setting::Missing => "na",
        Setting::Kept => "keep",
        Setting::Case => "case",
        Setting::Text => "text",
        Setting::Decimal => "decimal",
        Setting::Encoding => "encoding",
        Setting::Sheet => "sheet",
        Setting::Id => "id",
        Setting::RepeatedIds => "repeated-ids",
        Setting::LooseIds => "loose-ids",
        Setting::Reference => "reference",
        Setting::Family => "family",
        Setting::Levels => "levels",
        Setting::Method => "method",
        Setting::Profile => "at",
        Setting::Score => "score",
        Setting::Integration => "integrate",
        Setting::Parameter(name) => name,
    }
}

pub fn remedy(remedy: &Remedy) -> String {
    let flag = flag(&remedy.setting);
    match remedy.argument() {
        Some(argument) => format!("`--{flag} {argument}`"),
        None => format!("--{flag}"),
    }
}
