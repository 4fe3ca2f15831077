//! The launches that a long sampled recording only counted. They are taken to be like the listed ones of their kernel.

use foldhash::HashMap;

use crate::profile::Tally;
use crate::search::partition_point_near;
use crate::{LaunchDesc, Process};

/// `counts` has works without a layer or line.
pub fn share_out(process: &mut Process, counts: impl Iterator<Item = (LaunchDesc, u64)>) {
    let mut tallies = vec![[Tally::default(); 2]; process.works.len()];
    let (slow_windows, mut hint) = (&process.slow_windows, 0);
    for op in &process.ops {
        let launched = process.call(op).map_or(op.start, |call| call.start);
        let next = partition_point_near(slow_windows, &mut hint, |window| window.end < launched);
        let is_slow = slow_windows.get(next).is_some_and(|window| window.start <= launched);
        tallies[op.work as usize][usize::from(is_slow)].add(process.span(op));
    }
    // What is listed for a slowdown is no fair sample, and stands for the others only where nothing else does.
    let listed: Vec<Tally> = tallies.into_iter().map(|[fair, slow]| if fair.count > 0 { fair } else { slow }).collect();
    let mut alike: HashMap<_, Vec<usize>> = HashMap::default();
    for (index, work) in
        process.works.iter().enumerate().filter(|(index, work)| work.estimated && listed[*index].count > 0)
    {
        alike.entry((work.job, work.place)).or_default().push(index);
    }
    for (work, mut left) in counts {
        let Some(works) = alike.get(&(work.job, work.place)) else {
            process.unlisted.push((process.works.len() as u32, Tally::default().repeated(left)));
            process.works.push(work);
            continue;
        };
        let mut weight: u64 = works.iter().map(|index| listed[*index].count).sum();
        for &index in works {
            let share = (u128::from(left) * u128::from(listed[index].count) / u128::from(weight)) as u64;
            (left, weight) = (left - share, weight - listed[index].count);
            process.unlisted.push((index as u32, listed[index].repeated(share)));
        }
    }
}
