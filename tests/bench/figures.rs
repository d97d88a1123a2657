//! One figure over several rounds, and the tables that show them.

use std::fmt::{self, Display};

/// A value for each round.
#[derive(Clone, Default)]
pub struct Figure(Vec<f64>);

pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Figure {
    pub fn of<T>(rounds: &[T], value: impl Fn(&T) -> f64) -> Self {
        Self(rounds.iter().map(value).collect())
    }

    /// Round by round, so that a slow minute falls on both sides alike.
    pub fn over(&self, other: &Self) -> Self {
        Self(self.0.iter().zip(&other.0).map(|(ours, theirs)| ours / theirs).collect())
    }

    /// The least value that is no less than this share of the values.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut values = self.0.clone();
        values.sort_by(f64::total_cmp);
        values[((values.len() as f64 * share).ceil() as usize).max(1) - 1]
    }

    pub fn median(&self) -> f64 {
        self.quantile(0.5)
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [least, median, most] = [0.0, 0.5, 1.0].map(|share| self.quantile(share));
        let digits = [100.0, 10.0].iter().filter(|bound| median < **bound).count();
        write!(f, "{median:.digits$}")?;
        if self.0.len() > 1 { write!(f, " ({least:.digits$}–{most:.digits$})") } else { Ok(()) }
    }
}

/// Begins a Markdown table.
pub fn table(title: &str, columns: impl IntoIterator<Item = impl Display>) {
    let columns: Vec<_> = columns.into_iter().collect();
    println!();
    row(title, &columns);
    println!("|---|{}", "--:|".repeat(columns.len()));
}

pub fn row(name: impl Display, cells: impl IntoIterator<Item = impl Display>) {
    let cells: Vec<_> = cells.into_iter().map(|cell| cell.to_string()).collect();
    println!("| {name} | {} |", cells.join(" | "));
}

/// Prints a table of figures, each against its target.
pub fn judge<N: Display>(figures: impl IntoIterator<Item = (N, Figure, Target)>) {
    table("measure", ["result", "target", ""]);
    for (name, figure, target) in figures {
        let (wanted, is_met) = match target {
            Target::AtLeast(bound) => (format!("≥ {bound}"), figure.median() >= bound),
            Target::AtMost(bound) => (format!("≤ {bound}"), figure.median() <= bound),
        };
        row(name, [figure.to_string().as_str(), &wanted, if is_met { "met" } else { "**missed**" }]);
    }
}

/// Measures each case in turn, and then again, so that no case has a good minute to itself. The results are
/// by case, and then by round.
pub async fn interleaved<C: Copy, T>(
    rounds: usize,
    cases: &[C],
    measure: impl AsyncFn(C) -> anyhow::Result<T>,
) -> anyhow::Result<Vec<Vec<T>>> {
    let mut results: Vec<_> = cases.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (case, results) in cases.iter().zip(&mut results) {
            results.push(measure(*case).await?);
        }
    }
    Ok(results)
}

/// Prints one figure of each case as a row, and returns them.
pub fn compare<T>(name: &str, cases: &[Vec<T>], value: impl Fn(&T) -> f64) -> Vec<Figure> {
    let figures: Vec<_> = cases.iter().map(|rounds| Figure::of(rounds, &value)).collect();
    row(name, &figures);
    figures
}
