//! Raising and lowering feature levels.

use serde::{Deserialize, Serialize};

use super::{Decision, Refusal};
use crate::{Feature, Image, Record};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FeatureChange {
    pub name: String,
    pub level: i16,
    pub is_downgrade: bool,
}

/// Makes all the changes or none.
pub(super) fn change(image: &Image, changes: Vec<FeatureChange>) -> Result<Decision, Refusal> {
    let mut records = Vec::new();
    for FeatureChange { name, level, is_downgrade } in changes {
        let refuse = |reason: String| {
            let name = &name[..name.floor_char_boundary(100)];
            Err(Refusal::InvalidFeatureLevel(format!("{name} cannot be set to {level}: {reason}.")))
        };
        let feature = Feature::ALL.into_iter().find(|feature| feature.name() == name);
        let Some(feature) = feature else { return refuse("Klamm lacks this feature".into()) };
        let current = image.feature(feature);
        match feature.levels() {
            levels if !levels.contains(&level) => {
                return refuse(format!("Klamm has levels {} to {}", levels.start(), levels.end()));
            }
            _ if level < current && !is_downgrade => {
                return refuse(format!("it is {current}, and no downgrade was asked for"));
            }
            _ if level > current && is_downgrade => {
                return refuse(format!("it is {current}, and a downgrade was asked for"));
            }
            _ => {}
        }
        records.extend((level != current).then_some(Record::Feature { feature, level }));
    }
    Ok(Decision::done(records))
}
