//! Medians, spreads and verdicts.

/// The two costs (time or memory) that one round measured for a row.
#[derive(Clone, Copy)]
pub struct Pair {
    pub ours: f64,
    pub reference: f64,
}

/// What a row must reach, as a multiple of its reference.
#[derive(Clone, Copy)]
pub enum Goal {
    RateAtLeast(f64),
    CostAtMost(f64),
}

impl Goal {
    /// The quartiles of the rounds' ratios, in this goal's direction.
    pub fn ratios(self, samples: &[Pair]) -> Quartiles {
        Quartiles::of(samples.iter().map(|pair| match self {
            Self::RateAtLeast(_) => pair.reference / pair.ours,
            Self::CostAtMost(_) => pair.ours / pair.reference,
        }))
    }

    pub fn with_bound(self, bound: f64) -> Self {
        match self {
            Self::RateAtLeast(_) => Self::RateAtLeast(bound),
            Self::CostAtMost(_) => Self::CostAtMost(bound),
        }
    }

    /// Its bound as a rate, which lets all goals share an axis.
    pub fn as_rate(self) -> f64 {
        match self {
            Self::RateAtLeast(least) => least,
            Self::CostAtMost(most) => most.recip(),
        }
    }

    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::RateAtLeast(least) => ratio >= least,
            Self::CostAtMost(most) => ratio <= most,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Quartiles {
    pub lower: f64,
    pub median: f64,
    pub upper: f64,
}

impl Quartiles {
    /// Interpolates between neighbours. Panics if there are no values.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut sorted = Vec::from_iter(values);
        sorted.sort_by(f64::total_cmp);
        let quantile = |fraction: f64| {
            let position = fraction * (sorted.len() - 1) as f64;
            let below = sorted[position.floor() as usize];
            let above = sorted[position.ceil() as usize];
            below + (above - below) * position.fract()
        };
        Self { lower: quantile(0.25), median: quantile(0.5), upper: quantile(0.75) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quartiles(values: &[f64]) -> [f64; 3] {
        let Quartiles { lower, median, upper } = Quartiles::of(values.iter().copied());
        [lower, median, upper]
    }

    #[test]
    fn quartiles_ignore_order_and_outliers() {
        assert_eq!(quartiles(&[900.0, 2.0, 4.0, 1.0, 3.0]), [2.0, 3.0, 4.0]);
    }

    #[test]
    fn quartiles_interpolate() {
        assert_eq!(quartiles(&[1.0, 2.0, 3.0, 4.0]), [1.75, 2.5, 3.25]);
        assert_eq!(quartiles(&[7.0]), [7.0; 3]);
    }

    #[test]
    fn ratios_pair_figures_by_round() {
        // The ratio of the two medians would be 1.
        let samples =
            [(1.0, 2.0), (2.0, 4.0), (8.0, 1.0)].map(|(ours, reference)| Pair { ours, reference });
        assert_eq!(Goal::RateAtLeast(1.0).ratios(&samples).median, 2.0);
        assert_eq!(Goal::CostAtMost(1.0).ratios(&samples).median, 0.5);
    }

    #[test]
    fn goals_include_their_bound_and_nothing_past_it() {
        assert!(Goal::RateAtLeast(4.0).is_met_by(4.0));
        assert!(!Goal::RateAtLeast(4.0).is_met_by(3.99));
        assert!(Goal::CostAtMost(1.2).is_met_by(1.2));
        assert!(!Goal::CostAtMost(1.2).is_met_by(1.21));
    }
}
