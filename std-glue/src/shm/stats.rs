//! The table that `standpipe run --stats` prints.

use standpipe_core::Counter;

use super::Control;

impl Control {
    /// A line for each counter that is not zero, of each context that has closed.
    pub fn stats_table(&self) -> String {
        let line = |rank: &str, context: &str, name: &str, value: &str| {
            format!("{rank:>5} {context:>7}  {name:<18} {value:>14}\n")
        };
        let mut table = line("rank", "context", "counter", "count");
        for (rank, context) in
            (0..self.ranks()).flat_map(|r| (0..self.contexts()).map(move |c| (r, c)))
        {
            let values = self.reported(context * self.ranks() + rank).unwrap_or_default();
            for (counter, value) in Counter::ALL.iter().zip(values).filter(|(_, value)| *value != 0)
            {
                let [rank, context] = [rank, context].map(|index| index.to_string());
                table += &line(&rank, &context, counter.name(), &value.to_string());
            }
        }
        table
    }
}
