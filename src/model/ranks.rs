//! Sets of ranks, written as `0,4-7`.

use std::fmt;
use std::str::FromStr;

/// Ranges are inclusive, sorted, and neither touch nor overlap.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankSet(Vec<(u32, u32)>);

impl RankSet {
    pub fn all() -> Self {
        Self(vec![(0, u32::MAX)])
    }

    fn from_ranges(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1.saturating_add(1);
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
        Self(ranges)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.0.iter().any(|&(first, last)| (first..=last).contains(&rank))
    }

    pub fn ranges(&self) -> &[(u32, u32)] {
        &self.0
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.0.iter().flat_map(|&(first, last)| first..=last)
    }

    /// The ranks below `size`, less the sorted `others`.
    pub fn without(&self, others: impl Iterator<Item = u32>, size: u32) -> Self {
        let (mut others, mut ranges) = (others.peekable(), Vec::new());
        for &(mut first, last) in &self.0 {
            let end = last.saturating_add(1).min(size);
            while let Some(other) = others.next_if(|&other| other < end) {
                ranges.extend((first < other).then(|| (first, other - 1)));
                first = first.max(other + 1);
            }
            ranges.extend((first < end).then(|| (first, end - 1)));
        }
        Self(ranges)
    }

    pub fn union(&self, other: &Self) -> Self {
        Self::from_ranges([&self.0[..], &other.0].concat())
    }

    /// The set after the word for it, as in `rank 3` or `ranks 0-2,7`, abbreviated if it is long.
    pub fn named(&self) -> String {
        format!("rank{} {}", if self.iter().nth(1).is_some() { "s" } else { "" }, self.abbreviated(12))
    }

    /// The set as text, with only a count for the ranks past the first `ranges` ranges.
    pub fn abbreviated(&self, ranges: usize) -> String {
        let (shown, rest) = self.0.split_at(ranges.min(self.0.len()));
        let shown = Self(shown.to_vec());
        match rest.iter().map(|&(first, last)| u64::from(last - first) + 1).sum::<u64>() {
            0 => shown.to_string(),
            more => format!("{shown} and {more} more"),
        }
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        Self::from_ranges(ranks.into_iter().map(|rank| (rank, rank)).collect())
    }
}

impl FromStr for RankSet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let rank = |text: &str| text.trim().parse::<u32>().map_err(drop);
        let ranges = text.split(',').filter(|part| !part.trim().is_empty()).map(|part| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (rank(first)?, rank(last)?);
            if first <= last { Ok((first, last)) } else { Err(()) }
        });
        let set = Self::from_ranges(ranges.collect::<Result<_, ()>>()?);
        if set.is_empty() { Err(()) } else { Ok(set) }
    }
}

impl fmt::Display for RankSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.0.iter().enumerate() {
            write!(formatter, "{}{first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(formatter, "-{last}")?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_merge_and_print() {
        let set: RankSet = " 7, 4 - 6,0,9,".parse().unwrap();
        assert_eq!(set.to_string(), "0,4-7,9");
        assert_eq!(set.abbreviated(1), "0 and 5 more");
        assert_eq!(set.without([0, 1, 5].into_iter(), 9).to_string(), "4,6-7");
        assert!(set.contains(5) && !set.contains(8));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [",", "a", "3-1", "-1", "1-", "1-2-3", "99999999999"] {
            assert!(text.parse::<RankSet>().is_err(), "{text}");
        }
    }
}
