//! Sets of ranks, written as `0,4-7`.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// How many ranges a message spells out.
const NAMED_RANGES_MAX: usize = 12;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Vec<(u32, u32)>")]
pub struct RankSet {
    /// The first and last rank of each. They are sorted, and neither touch nor overlap.
    ranges: Vec<(u32, u32)>,
}

impl RankSet {
    pub fn all() -> Self {
        Self { ranges: vec![(0, u32::MAX)] }
    }

    fn from_ranges(mut unmerged: Vec<(u32, u32)>) -> Self {
        unmerged.sort_unstable();
        let mut ranges: Vec<(u32, u32)> = Vec::new();
        for (first, last) in unmerged {
            if let Some((_, previous_last)) = ranges.last_mut()
                && first <= previous_last.saturating_add(1)
            {
                *previous_last = last.max(*previous_last);
            } else {
                ranges.push((first, last));
            }
        }
        Self { ranges }
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.ranges.iter().map(|&(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_below(&self, size: u32) -> bool {
        self.ranges.last().is_none_or(|&(_, last)| last < size)
    }

    pub fn contains(&self, rank: u32) -> bool {
        self.ranges.iter().any(|&(first, last)| first <= rank && rank <= last)
    }

    pub fn ranges(&self) -> &[(u32, u32)] {
        &self.ranges
    }

    pub fn iter(&self) -> impl Iterator<Item = u32> + '_ {
        self.ranges.iter().flat_map(|&(first, last)| first..=last)
    }

    /// The ranks below `size`, less the sorted `others`.
    pub fn without(&self, mut others: impl Iterator<Item = u32>, size: u32) -> Self {
        let mut ranges = Vec::new();
        let mut next_other = others.next();
        for &(first, last) in &self.ranges {
            // What is left of this range is `start..end`.
            let mut start = first;
            let end = last.saturating_add(1).min(size);
            while let Some(other) = next_other
                && other < end
            {
                if start < other {
                    ranges.push((start, other - 1));
                }
                start = start.max(other + 1);
                next_other = others.next();
            }
            if start < end {
                ranges.push((start, end - 1));
            }
        }
        Self { ranges }
    }

    pub fn minus(&self, other: &Self) -> Self {
        let mut ranges = Vec::new();
        for &(first, last) in &self.ranges {
            // What is left of this range begins here.
            let mut start = u64::from(first);
            let overlap = other.ranges.partition_point(|&(_, other_last)| other_last < first);
            for &(other_first, other_last) in &other.ranges[overlap..] {
                if other_first > last {
                    break;
                }
                if start < u64::from(other_first) {
                    ranges.push((start as u32, other_first - 1));
                }
                start = u64::from(other_last) + 1;
            }
            if start <= u64::from(last) {
                ranges.push((start as u32, last));
            }
        }
        Self { ranges }
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut ranges = self.ranges.clone();
        ranges.extend_from_slice(&other.ranges);
        Self::from_ranges(ranges)
    }

    /// The set after the word for it, as in `rank 3` or `ranks 0-2,7`, abbreviated if it is long.
    pub fn named(&self) -> String {
        let noun = if count_ranks(&self.ranges) > 1 { "ranks" } else { "rank" };
        format!("{noun} {}", self.abbreviated(NAMED_RANGES_MAX))
    }

    /// The set as text, with only a count for the ranks past the first `ranges` ranges.
    pub fn abbreviated(&self, ranges: usize) -> String {
        if self.ranges.len() <= ranges {
            return self.to_string();
        }
        let shown = Self { ranges: self.ranges[..ranges].to_vec() };
        format!("{shown} and {} more", count_ranks(&self.ranges[ranges..]))
    }
}

fn count_ranks(ranges: &[(u32, u32)]) -> u64 {
    let mut count = 0;
    for &(first, last) in ranges {
        count += u64::from(last - first) + 1;
    }
    count
}

/// A set that comes in a message is put in order too.
impl From<Vec<(u32, u32)>> for RankSet {
    fn from(mut ranges: Vec<(u32, u32)>) -> Self {
        ranges.retain(|(first, last)| first <= last);
        Self::from_ranges(ranges)
    }
}

impl FromIterator<u32> for RankSet {
    fn from_iter<I: IntoIterator<Item = u32>>(ranks: I) -> Self {
        let mut ranges = Vec::new();
        for rank in ranks {
            ranges.push((rank, rank));
        }
        Self::from_ranges(ranges)
    }
}

impl FromStr for RankSet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let mut ranges = Vec::new();
        for part in text.split(',') {
            if !part.trim().is_empty() {
                ranges.push(parse_range(part).ok_or(())?);
            }
        }
        if ranges.is_empty() {
            return Err(());
        }
        Ok(Self::from_ranges(ranges))
    }
}

/// Reads `4` or `4-7`.
fn parse_range(text: &str) -> Option<(u32, u32)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: u32 = first.trim().parse().ok()?;
    let last: u32 = last.trim().parse().ok()?;
    if first > last {
        return None;
    }
    Some((first, last))
}

impl fmt::Display for RankSet {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, &(first, last)) in self.ranges.iter().enumerate() {
            if index > 0 {
                write!(formatter, ",")?;
            }
            write!(formatter, "{first}")?;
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
    fn ranges_are_taken_away() {
        let set = |text: &str| text.parse::<RankSet>().unwrap();
        assert_eq!(set("0-9,20-29,40").minus(&set("0,3-4,9-21,30-40")).to_string(), "1-2,5-8,22-29");
        assert!(set("5").minus(&RankSet::all()).is_empty());
    }

    #[test]
    fn nonsense_is_refused() {
        for text in [",", "a", "3-1", "-1", "1-", "1-2-3", "99999999999"] {
            assert!(text.parse::<RankSet>().is_err(), "{text}");
        }
    }
}
